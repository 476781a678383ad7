-- A job's life: queued, running, and one ending that nothing changes afterwards.
--
-- Each attempt writes its model under a storage key of its own. The record's `model` field holds
-- that key, so it also tells which attempt owns the job.

local UNFINISHED = { queued = true, running = true }
local SILENCE_SECONDS = 1 -- An owner beats several times in this long.

local function load_job(tenant, id)
  local key = keys.record(tenant, 'job', id)
  local fields = redis.call('HMGET', key, 'submission', 'status', 'sequence', 'model')
  if not fields[1] then return nil end
  local job = cjson.decode(fields[1])
  job.key, job.status, job.sequence, job.model = key, fields[2], fields[3], fields[4]
  return job
end

local function owned_by(job, model) return job and job.status == 'running' and job.model == model end

local function index(job, status, listed)
  for _, algorithm in ipairs({ '', job.algorithm }) do
    for _, dataset_id in ipairs(given(job.dataset_id) and { '', job.dataset_id } or { '' }) do
      local key = keys.jobs(job.tenant, status, algorithm, dataset_id)
      if listed then redis.call('ZADD', key, job.sequence, job.id) else redis.call('ZREM', key, job.id) end
    end
  end
  if UNFINISHED[status] then
    local key, member = keys.lane(job.lane, status), job.tenant .. ':' .. job.id
    if listed then redis.call('ZADD', key, stamp(now), member) else redis.call('ZREM', key, member) end
  end
end

-- The job's id and, once it has ended, its record, which spares each waiter a read.
local function announce(job)
  local record = UNFINISHED[job.status] and '' or cjson.encode(redis.call('HGETALL', job.key))
  redis.call('PUBLISH', CHANNEL, job.id .. ' ' .. record)
end

local function move(job, status)
  if job.status then index(job, job.status, false) end
  job.status = status
  index(job, status, true)
  redis.call('HSET', job.key, 'status', status)
end

local function count_users(job, change)
  for _, need in ipairs(job.needs) do
    redis.call('HINCRBY', keys.record(job.tenant, need.kind, need.id), 'users', change)
  end
end

local function disown(job)
  if job.model then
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
  count_users(job, -1)
  count_outcome(job)
  if given(job.ttl_seconds) then expire(job.tenant, 'job', job.id, job.ttl_seconds) end
  announce(job)
end

local function count_queued()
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

function operations.create_job(format, submission, parameters, warnings, max_queued)
  local job = cjson.decode(submission)
  if given(job.idempotency_key) then
    local earlier = operations.find_idempotent(job.tenant, job.idempotency_key)
    if #earlier > 0 then return { 'repeated', earlier } end
  end
  if count_queued() >= tonumber(max_queued) then return { 'full', {} } end
  for _, need in ipairs(job.needs) do
    if operations.still_holds(job.tenant, need.kind, need.id, job.table) == 0 then return { 'gone', {} } end
  end

  job.key = keys.record(job.tenant, 'job', job.id)
  job.sequence = redis.call('INCR', keys.sequence(job.tenant))
  redis.call('HSET', job.key, 'format', format, 'submission', submission, 'parameters', parameters,
    'warnings', warnings, 'sequence', job.sequence, 'created_at', stamp(now))
  index(job, '', true)
  move(job, 'queued')
  count_users(job, 1)
  for _, file in ipairs(job.files) do redis.call('ZREM', keys.trash, file) end
  if given(job.idempotency_key) then
    redis.call('SET', keys.idempotency(job.tenant, job.idempotency_key), job.id)
  end
  return { 'created', redis.call('HGETALL', job.key) }
end

function operations.list_jobs(tenant, status, algorithm, dataset_id, cursor, limit)
  return page(keys.jobs(tenant, status, algorithm, dataset_id), tenant, 'job', cursor, limit)
end

-- Make the attempt that will write `model` the job's owner. See `Attempt.start` for the outcomes.
function operations.start_job(tenant, id, model, format, memory_bytes, lease, max_attempts, crashed)
  local job = load_job(tenant, id)
  if not job or not UNFINISHED[job.status] then return { 'ended', {} } end
  if owned_by(job, model) then return { 'started', redis.call('HGETALL', job.key) } end
  local fields = redis.call('HMGET', job.key, 'format', 'beat_at', 'attempts')
  if tonumber(fields[1]) > tonumber(format) then return { 'taken', {} } end
  if job.status == 'running' then return { now - fields[2] < SILENCE_SECONDS and 'taken' or 'silent', {} } end
  if tonumber(fields[3] or 0) >= tonumber(max_attempts) then
    finish(job, 'failed', 'error', crashed)
    return { 'ended', {} }
  end
  if job.memory_bytes > tonumber(memory_bytes) then
    for _, offer in ipairs(operations.list_workers()) do
      if cjson.decode(offer).memory_bytes >= job.memory_bytes then return { 'taken', {} } end
    end
  end

  move(job, 'running')
  redis.call('HSET', job.key, 'model', model, 'lease', lease, 'started_at', stamp(now), 'beat_at', stamp(now))
  redis.call('HINCRBY', job.key, 'attempts', 1)
  return { 'started', redis.call('HGETALL', job.key) }
end

-- Say that the attempt is alive. Returns whether it still owns the job.
function operations.beat(tenant, id, model, progress)
  local job = load_job(tenant, id)
  if not owned_by(job, model) then return 0 end
  local before = redis.call('HMGET', job.key, 'progress', 'started_at', 'beat_at')
  local advanced = tonumber(progress) > tonumber(before[1] or 0)
  redis.call('HSET', job.key, 'beat_at', stamp(now), 'progress', advanced and progress or before[1] or 0)
  -- The start is announced by the first beat, which most jobs are too short to have.
  if advanced or before[2] == before[3] then announce(job) end
  return 1
end

-- Put a running job back. `refund` takes the attempt off its count.
function operations.release_job(tenant, id, model, refund)
  local job = load_job(tenant, id)
  if not owned_by(job, model) then return trash(model) end
  disown(job)
  move(job, 'queued')
  redis.call('HDEL', job.key, 'started_at', 'beat_at', 'lease')
  if refund ~= '' then redis.call('HINCRBY', job.key, 'attempts', -1) end
  announce(job)
end

-- The first ending wins. A worker whose reply was lost may safely say it again.
function operations.finish_job(tenant, id, model, status, ...)
  local job = load_job(tenant, id)
  if owned_by(job, model) then
    finish(job, status, ...)
  elseif not (job and job.model == model) then
    trash(model)
  end
end

-- Returns the status that the job had, and its record.
function operations.cancel_job(tenant, id)
  local job = load_job(tenant, id)
  if not job then return { 'missing', {} } end
  local before = job.status
  if UNFINISHED[before] then finish(job, 'cancelled') end
  return { before, redis.call('HGETALL', job.key) }
end

-- Delete a job that has ended. Returns the outcome, and the storage keys that are now trash.
function operations.delete_job(tenant, id)
  local job = load_job(tenant, id)
  if not job then return { 'missing', {} } end
  if UNFINISHED[job.status] or in_use(job.key) then return { 'in_use', {} } end
  index(job, '', false)
  index(job, job.status, false)
  forget(tenant, 'job', id)
  if given(job.idempotency_key) then redis.call('DEL', keys.idempotency(tenant, job.idempotency_key)) end
  if job.model then table.insert(job.files, job.model) end
  for _, file in ipairs(job.files) do trash(file) end
  return { 'deleted', job.files }
end

-- The running jobs whose owners have fallen silent: tenant, id, model, and 1 if the lease is over.
function operations.list_silent()
  local found = {}
  for _, lane in ipairs(LANES) do
    for _, member in ipairs(redis.call('ZRANGE', keys.lane(lane, 'running'), 0, -1)) do
      local tenant, id = string.match(member, '^(.-):(.*)$')
      local fields = redis.call('HMGET', keys.record(tenant, 'job', id), 'model', 'beat_at', 'lease')
      local silence = now - fields[2]
      if silence >= SILENCE_SECONDS then
        table.insert(found, { tenant, id, fields[1], silence > tonumber(fields[3]) and 1 or 0 })
      end
    end
  end
  return found
end

-- The unfinished jobs of a lane for which the queue holds no message.
function operations.list_unqueued(lane, message_prefix, min_age)
  local found = {}
  for status in pairs(UNFINISHED) do
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', keys.lane(lane, status), 0, stamp(now - min_age))) do
      if redis.call('EXISTS', message_prefix .. member) == 0 then table.insert(found, member) end
    end
  end
  return found
end
