// A whole job through the generated types: node job.js URL FILE
import { readFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { paths } from "./schema.js";

const [baseUrl, file] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl });

const { data: dataset } = await client.POST("/v1/datasets", {
  body: readFileSync(file, "utf8"),
  bodySerializer: (body) => body,
  headers: { "Content-Type": "application/octet-stream" },
});
if (!dataset) throw new Error("the upload was refused");
console.log(`rows ${dataset.rows}`);

const { data: accepted } = await client.POST("/v1/kmeans", {
  body: { dataset_id: dataset.id, k: 4, scale: "standard" },
});
if (!accepted) throw new Error("the job was refused");
const path = { job_id: accepted.id };

const { data: job } = await client.GET("/v1/jobs/{job_id}", {
  params: { path, query: { wait: 300 } },
});
const sizes: number[] | undefined = job?.result?.clusters?.map((cluster) => cluster.size);
console.log(`sizes ${sizes}`);

const { data: placed } = await client.POST("/v1/jobs/{job_id}/predict", {
  params: { path },
  body: { records: [{ age: 26, income: 31000, visits: 24, basket: 25.5 }] },
});
console.log(`predicted ${placed?.labels}`);

const { error } = await client.POST("/v1/kmeans", { body: { dataset_id: dataset.id, k: 1000 } });
const code: string | undefined = error?.code;
console.log(`refused ${code}`);
