from benchmarks.chaos import run_chaos


def test_no_job_is_lost_stuck_or_wrong_when_processes_are_killed(tmp_path):
    verdict = run_chaos(tmp_path, jobs=60, kills=4, seed=0, lease_seconds=2)
    assert verdict.endings == {"right": 60}
    assert (verdict.duplicates, verdict.stray_files) == (0, 0)
