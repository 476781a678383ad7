-- A job's life: queued, running, and one ending that nothing changes afterwards.
--
-- Each attempt writes its model under a storage key of its own. The record's `model` field holds
-- that key, so it also tells which attempt owns the job.

local UNFINISHED = { queued = true, running = true }

local function load_job(tenant, id)
  local key = keys.record(tenant, 'job', id)
  local fields = redis.call('HMGET', key, 'submission', 'status', 'sequence', 'model', 'format', 'attempts')
  if not fields[1] then return nil end
  local job = cjson.decode(fields[1])
  job.key, job.status, job.sequence, job.model = key, fields[2], fields[3], fields[4]
  job.format, job.attempts = fields[5], tonumber(fields[6] or 0)
  return job
end

local function owned_by(job, model) return job and job.status == 'running' and job.model == model end

-- `since` is the job's place in its lane, by default the last.
local function index(job, status, listed, since)
  for _, algorithm in ipairs({ '', job.algorithm }) do
    for _, dataset_id in ipairs(given(job.dataset_id) and { '', job.dataset_id } or { '' }) do
      local key = keys.jobs(job.tenant, status, algorithm, dataset_id)
      if listed then redis.call('ZADD', key, job.sequence, job.id) else redis.call('ZREM', key, job.id) end
    end
  end
  if UNFINISHED[status] then
    local key, member = keys.lane(job.lane, status), job.tenant .. ':' .. job.id
    if listed then redis.call('ZADD', key, since or stamp(now), member) else redis.call('ZREM', key, member) end
  end
end

-- The job's id and, once it has ended, its record, which spares each waiter a read.
local function announce(job)
  local record = UNFINISHED[job.status] and '' or cjson.encode(redis.call('HGETALL', job.key))
  redis.call('PUBLISH', CHANNEL, job.id .. ' ' .. record)
end

local function move(job, status, since)
  if job.status then index(job, job.status, false) end
  job.status = status
  index(job, status, true, since)
  redis.call('HSET', job.key, 'status', status)
end

local function count_users(job, change)
  for _, need in ipairs(job.needs) do
    redis.call('HINCRBY', keys.record(job.tenant, need.kind, need.id), 'users', change)
  end
end

local function disown(job)
  if job.model then
    even_when_full()
    trash(job.model)
    redis.call('HDEL', job.key, 'model')
    job.model = false
  end
end

local function count_outcome(job)
  redis.call('HINCRBY', keys.outcomes, 'ended:' .. job.algorithm .. ':' .. job.status, 1)
  local started_at = redis.call('HGET', job.key, 'started_at')
  if not started_at then return end
  local seconds, bucket = math.max(0, now - started_at), 0
  while DURATION_BOUNDS[bucket + 1] and seconds > DURATION_BOUNDS[bucket + 1] do bucket = bucket + 1 end
  redis.call('HINCRBY', keys.outcomes, 'bucket:' .. job.algorithm .. ':' .. bucket, 1)
  redis.call('HINCRBYFLOAT', keys.outcomes, 'seconds:' .. job.algorithm .. ':', stamp(seconds))
end

local function finish(job, status, ...)
  if status ~= 'succeeded' then disown(job) end
  move(job, status)
  redis.call('HSET', job.key, 'finished_at', stamp(now), ...)
  redis.call('HDEL', job.key, 'beat_at', 'lease')
  if not given(job.table) then redis.call('DEL', keys.carried(job.tenant, job.id)) end
  count_users(job, -1)
  count_outcome(job)
  if given(job.ttl_seconds) then expire(job.tenant, 'job', job.id, job.ttl_seconds) end
  announce(job)
end

function operations.count_queued()
  local queued = 0
  for _, lane in ipairs(LANES) do queued = queued + redis.call('ZCARD', keys.lane(lane, 'queued')) end
  return queued
end

-- A dataset's id may have been deleted and used again, so its table is compared too.
function operations.still_holds(tenant, kind, id, table_key)
  local key = keys.record(tenant, kind, id)
  if kind == 'dataset' then return redis.call('HGET', key, 'table') == table_key and 1 or 0 end
  return redis.call('EXISTS', key)
end

function operations.find_idempotent(tenant, digest)
  local id = redis.call('GET', keys.idempotency(tenant, digest))
  return id and operations.read(tenant, 'job', id) or {}
end

-- Returns the outcome, the record, and 1 if a worker must be called.
function operations.create_job(format, submission, parameters, warnings, carried, max_queued, stream, group)
  local job = cjson.decode(submission)
  if given(job.idempotency_key) then
    local earlier = operations.find_idempotent(job.tenant, job.idempotency_key)
    if #earlier > 0 then return { 'repeated', earlier, 0 } end
  end
  if operations.count_queued() >= tonumber(max_queued) then return { 'full', {}, 0 } end
  for _, need in ipairs(job.needs) do
    if operations.still_holds(job.tenant, need.kind, need.id, job.table) == 0 then return { 'gone', {}, 0 } end
  end

  job.key = keys.record(job.tenant, 'job', job.id)
  job.sequence = redis.call('INCR', keys.sequence(job.tenant))
  redis.call('HSET', job.key, 'format', format, 'submission', submission, 'parameters', parameters,
    'warnings', warnings, 'sequence', job.sequence, 'created_at', stamp(now))
  if carried ~= '' then redis.call('SET', keys.carried(job.tenant, job.id), carried) end
  index(job, '', true)
  move(job, 'queued')
  count_users(job, 1)
  for _, file in ipairs(job.files) do redis.call('ZREM', keys.trash, file) end
  if given(job.idempotency_key) then
    redis.call('SET', keys.idempotency(job.tenant, job.idempotency_key), job.id)
  end
  return { 'created', redis.call('HGETALL', job.key), operations.lacks_call(job.lane, stream, group) }
end

function operations.list_jobs(tenant, status, algorithm, dataset_id, cursor, limit)
  return page(keys.jobs(tenant, status, algorithm, dataset_id), tenant, 'job', cursor, limit)
end

function operations.cancel_job(tenant, id)
  local job = load_job(tenant, id)
  if job and UNFINISHED[job.status] then finish(job, 'cancelled') end
  return operations.read(tenant, 'job', id)
end

-- Delete a job that has ended. Returns the outcome, and the storage keys that are now trash.
function operations.delete_job(tenant, id)
  local job = load_job(tenant, id)
  if not job then return { 'missing', {} } end
  if UNFINISHED[job.status] or in_use(job.key) then return { 'in_use', {} } end
  index(job, '', false)
  index(job, job.status, false)
  forget(tenant, 'job', id)
  redis.call('DEL', keys.carried(tenant, id)) -- A process of an earlier version may have ended it.
  if given(job.idempotency_key) then redis.call('DEL', keys.idempotency(tenant, job.idempotency_key)) end
  if job.model then table.insert(job.files, job.model) end
  for _, file in ipairs(job.files) do trash(file) end
  return { 'deleted', job.files }
end
