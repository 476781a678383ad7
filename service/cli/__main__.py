from service.cli.main import main

main(prog_name="clustering-service")
