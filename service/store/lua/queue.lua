-- Which attempt runs which job. A worker comes here when a message of the lane's docket calls it.

local SILENCE_SECONDS = 1 -- An owner beats several times in this long.
local MOST_PASSED_OVER = 100

local function split(member) return string.match(member, '^(.-):(.*)$') end

local function ring(bell)
  redis.call('RPUSH', bell, '')
  redis.call('EXPIRE', bell, LISTEN_SECONDS)
end

-- Ring for a worker that has just emptied the lane and still listens. Returns whether one does.
local function ring_a_listener(lane)
  local bell, deadline = unpack(redis.call('ZPOPMAX', keys.listeners(lane)))
  if not bell then return false end
  if tonumber(deadline) < now then
    redis.call('DEL', keys.listeners(lane))
    return false
  end
  ring(bell)
  return true
end

function operations.stop_listening(lane, bell)
  even_when_full()
  redis.call('ZREM', keys.listeners(lane), bell)
  ring(bell)
end

-- Returns 1 if the lane has a queued job, and neither a listener nor a message to bring a worker.
function operations.lacks_call(lane, stream, group)
  if redis.call('ZCARD', keys.lane(lane, 'queued')) == 0 or ring_a_listener(lane) then return 0 end
  local messages = redis.call('XLEN', stream)
  if messages == 0 then return 1 end
  local received = redis.pcall('XPENDING', stream, group)[1] or 0 -- The first worker makes the group.
  return messages <= received and 1 or 0
end

-- The running jobs whose owners have fallen silent: tenant, id, model, and 1 if the lease is over.
function operations.list_silent(...)
  local found = {}
  for _, lane in ipairs({ ... }) do
    for _, member in ipairs(redis.call('ZRANGE', keys.lane(lane, 'running'), 0, -1)) do
      local tenant, id = split(member)
      local fields = redis.call('HMGET', keys.record(tenant, 'job', id), 'model', 'beat_at', 'lease')
      local silence = now - fields[2]
      if silence >= SILENCE_SECONDS then
        table.insert(found, { tenant, id, fields[1], silence > tonumber(fields[3]) and 1 or 0 })
      end
    end
  end
  return found
end

local function model_stem(job, attempt) return job.tenant .. '/models/' .. job.id .. '-' .. attempt end

local function find_owned(lane, attempt)
  for _, member in ipairs(redis.call('ZRANGE', keys.lane(lane, 'running'), 0, -1)) do
    local job = load_job(split(member))
    if string.find(job.model, model_stem(job, attempt), 1, true) then return job end
  end
end

-- A job that this worker's memory cannot hold is its own all the same, unless another's can.
local function is_for_another(job, format, memory_bytes)
  if tonumber(job.format) > tonumber(format) then return true end
  if job.memory_bytes <= tonumber(memory_bytes) then return false end
  for _, offer in ipairs(operations.list_workers()) do
    if cjson.decode(offer).memory_bytes >= job.memory_bytes then return true end
  end
  return false
end

local function first_suitable(lane, format, memory_bytes)
  for place = 0, MOST_PASSED_OVER do
    local member = redis.call('ZRANGE', keys.lane(lane, 'queued'), place, place)[1]
    if not member then return nil end
    local job = load_job(split(member))
    if not is_for_another(job, format, memory_bytes) then return job end
  end
end

-- Make the attempt the owner of the lane's next job. Returns the outcome, 1 if another worker must
-- be called, and the job's record with its carried table, or the bell to listen to. `Queue.claim`
-- explains the outcomes.
-- A 'repeat' `turn` may have been made before and its answer lost. The 'last' asks for no bell.
function operations.claim_job(lane, stream, group, attempt, turn, format, memory_bytes, lease)
  local job = turn == 'repeat' and find_owned(lane, attempt)
  if not job then
    -- A dead worker's job must not end up behind a long one.
    if lane == 'large' and #operations.list_silent(lane) > 0 then return { 'later', 0, '' } end
    job = first_suitable(lane, format, memory_bytes)
    -- Redis makes a last claim even for a worker that has frozen or lost power since it sent it.
    -- So that such workers cannot use up a job's attempts, they get only its first.
    if job and turn == 'last' and job.attempts > 0 then job = nil end
    if not job and (turn == 'last' or redis.call('ZCARD', keys.lane(lane, 'queued')) > 0) then
      return { 'later', operations.lacks_call(lane, stream, group), '' }
    elseif not job then
      -- A full Redis refuses this, and the worker then leaves when no bell has rung.
      redis.pcall('ZADD', keys.listeners(lane), stamp(now + LISTEN_SECONDS), keys.bell(attempt))
      return { 'empty', 0, keys.bell(attempt) }
    end
    move(job, 'running')
    -- With the time, since an earlier try of this call may have left its key in the trash.
    local model = model_stem(job, attempt) .. '-' .. clock[1]
    redis.call('HSET', job.key, 'model', model, 'lease', lease,
      'attempts', job.attempts + 1, 'started_at', stamp(now), 'beat_at', stamp(now))
  end
  local found = { redis.call('HGETALL', job.key), redis.call('GET', keys.carried(job.tenant, job.id)) or '' }
  return { 'claimed', operations.lacks_call(lane, stream, group), found }
end

-- Say that the attempt is alive. Returns whether it still owns the job.
function operations.beat(tenant, id, model, progress)
  local job = load_job(tenant, id)
  if not owned_by(job, model) then return 0 end
  local before = redis.call('HMGET', job.key, 'progress', 'started_at', 'beat_at')
  local advanced = tonumber(progress) > tonumber(before[1] or 0)
  even_when_full()
  redis.call('HSET', job.key, 'beat_at', stamp(now), 'progress', advanced and progress or before[1] or 0)
  -- The start is announced by the first beat, which most jobs are too short to have.
  if advanced or before[2] == before[3] then announce(job) end
  return 1
end

-- Drop what an attempt wrote that no longer owns its job, unless that has become the job's result.
local function trash_unless_result(job, model)
  if job and job.model == model then return end
  even_when_full()
  trash(model)
end

-- Put a running job back, or fail it with `error` after too many crashes. See `Attempt.release`.
function operations.release_job(tenant, id, model, reason, max_attempts, error)
  local job = load_job(tenant, id)
  if not owned_by(job, model) then return trash_unless_result(job, model) end
  if reason == 'crashed' and job.attempts >= tonumber(max_attempts) then
    return finish(job, 'failed', 'error', error)
  end
  disown(job)
  move(job, 'queued', reason ~= 'postponed' and redis.call('HGET', job.key, 'created_at'))
  redis.call('HDEL', job.key, 'started_at', 'beat_at', 'lease')
  if reason ~= 'crashed' then redis.call('HINCRBY', job.key, 'attempts', -1) end
  announce(job)
end

-- The first ending wins. A worker whose reply was lost may safely say it again.
function operations.finish_job(tenant, id, model, status, ...)
  local job = load_job(tenant, id)
  if not owned_by(job, model) then return trash_unless_result(job, model) end
  finish(job, status, ...)
end
