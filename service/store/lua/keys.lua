-- The name of every Redis key, and what all operations share.
--
-- The files of this folder are joined into one script. Each member of `operations` runs atomically.

local keys = {}
local operations = {}

-- Hash: a dataset or a job.
function keys.record(tenant, kind, id) return 'clustering:' .. tenant .. ':' .. kind .. ':' .. id end
-- Counter: numbers a tenant's records in order of creation.
function keys.sequence(tenant) return 'clustering:' .. tenant .. ':sequence' end
-- Sorted set: dataset ids by that number.
function keys.datasets(tenant) return 'clustering:' .. tenant .. ':datasets' end
-- Sorted set: job ids by that number, one set for each combination of filters. '' stands for any.
function keys.jobs(tenant, status, algorithm, dataset_id)
  return 'clustering:' .. tenant .. ':jobs:' .. status .. ':' .. algorithm .. ':' .. dataset_id
end
-- String: the few rows that an unfinished job carries, in base64.
function keys.carried(tenant, id) return 'clustering:' .. tenant .. ':carried:' .. id end
-- String: the job that an Idempotency-Key made.
function keys.idempotency(tenant, digest) return 'clustering:' .. tenant .. ':idempotency:' .. digest end
-- Sorted set: 'tenant:id' of a lane's queued or running jobs, in the order of their turns.
function keys.lane(lane, status) return 'clustering-shared:lane:' .. lane .. ':' .. status end
-- Sorted set: the bells of workers that have found the lane empty, by when they stop listening.
function keys.listeners(lane) return 'clustering-shared:lane:' .. lane .. ':listeners' end
-- List: gets an item when there is a job for the worker that blocks on it.
function keys.bell(attempt) return 'clustering-shared:bell:' .. attempt end

keys.expiry = 'clustering-shared:expiry' -- Sorted set: 'tenant:kind:id' by time of expiry.
keys.trash = 'clustering-shared:trash' -- Sorted set: storage keys by when they may be deleted.
keys.workers = 'clustering-shared:workers' -- Hash: a worker's name to its offer.
keys.outcomes = 'clustering-shared:outcomes' -- Hash: counters behind the metrics.
keys.installation = 'clustering-shared:installation' -- Hash: format version and storage id.
keys.nothing = 'clustering-shared:nothing' -- Never set.

-- Redis's clock is the only one that records use, so machines need not agree on the time.
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local function stamp(seconds) return string.format('%.6f', seconds) end

local function given(value) return value and value ~= cjson.null end

-- A full Redis judges a script by its first write, and lets any deletion pass.
local function even_when_full() redis.call('DEL', keys.nothing) end

local function trash(storage_key, delay)
  redis.call('ZADD', keys.trash, stamp(now + (delay or 0)), storage_key)
end

local function expire(tenant, kind, id, seconds)
  redis.call('HSET', keys.record(tenant, kind, id), 'expires_at', stamp(now + seconds))
  redis.call('ZADD', keys.expiry, stamp(now + seconds), tenant .. ':' .. kind .. ':' .. id)
end

local function forget(tenant, kind, id)
  redis.call('DEL', keys.record(tenant, kind, id))
  redis.call('ZREM', keys.expiry, tenant .. ':' .. kind .. ':' .. id)
end

-- Whether an unfinished job reads this record's files.
local function in_use(key) return tonumber(redis.call('HGET', key, 'users') or 0) > 0 end

-- The records of an index that are older than `cursor`, newest first, and 1 if more follow.
-- Wide datasets end a page early, since every other call waits for this one.
local function page(index, tenant, kind, cursor, limit)
  local records, bytes = {}, 0
  local start = cursor == '' and '+inf' or '(' .. cursor
  for at, id in ipairs(redis.call('ZREVRANGEBYSCORE', index, start, '-inf', 'LIMIT', 0, limit + 1)) do
    if at > tonumber(limit) or bytes > 4e6 then return { records, 1 } end
    records[at] = redis.call('HGETALL', keys.record(tenant, kind, id))
    for _, text in ipairs(records[at]) do bytes = bytes + #text end
  end
  return { records, 0 }
end

function operations.read(tenant, kind, id)
  return redis.call('HGETALL', keys.record(tenant, kind, id))
end
