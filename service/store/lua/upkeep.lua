-- Workers, expiry, trash and the figures behind the metrics.

-- Record the first process's storage, and the newest format of any that has that storage.
-- Returns what is recorded.
function operations.install(format, storage_id)
  even_when_full()
  if storage_id ~= '' then redis.call('HSETNX', keys.installation, 'storage', storage_id) end
  local known = redis.call('HMGET', keys.installation, 'format', 'storage')
  if known[2] == storage_id and tonumber(format) > tonumber(known[1] or 0) then
    redis.call('HSET', keys.installation, 'format', format)
  end
  return redis.call('HMGET', keys.installation, 'format', 'storage')
end

function operations.offer_worker(name, memory_bytes, threads, seconds)
  even_when_full()
  redis.call('HSET', keys.workers, name, string.format(
    '{"memory_bytes":%s,"threads":%s,"until":%s}', memory_bytes, threads, stamp(now + seconds)))
end

function operations.withdraw_worker(name) redis.call('HDEL', keys.workers, name) end

function operations.list_workers()
  local live, all = {}, redis.call('HGETALL', keys.workers)
  for at = 1, #all, 2 do
    if cjson.decode(all[at + 1])['until'] > now then
      table.insert(live, all[at + 1])
    else
      operations.withdraw_worker(all[at])
    end
  end
  return live
end

function operations.add_trash(delay, ...)
  for _, storage_key in ipairs({ ... }) do trash(storage_key, delay) end
end

function operations.remove_trash(...) redis.call('ZREM', keys.trash, ...) end

-- Delete records that have expired, and return storage keys that may be deleted.
function operations.collect_trash(limit)
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', keys.expiry, 0, stamp(now), 'LIMIT', 0, limit)) do
    local tenant, kind, id = string.match(member, '^(.-):(.-):(.*)$')
    local outcome = operations['delete_' .. kind](tenant, id)[1]
    if outcome == 'in_use' then
      even_when_full()
      redis.call('ZADD', keys.expiry, stamp(now + 1), member)
    elseif outcome == 'missing' then
      redis.call('ZREM', keys.expiry, member)
    end
  end
  return redis.call('ZRANGEBYSCORE', keys.trash, 0, stamp(now), 'LIMIT', 0, limit)
end

-- Per lane: queued, running and the longest wait. Then the counters of outcomes.
function operations.measure()
  local lanes = {}
  for at, lane in ipairs(LANES) do
    local queued = keys.lane(lane, 'queued')
    local oldest = redis.call('ZRANGE', queued, 0, 0, 'WITHSCORES')[2] or now
    lanes[at] = { redis.call('ZCARD', queued), redis.call('ZCARD', keys.lane(lane, 'running')), stamp(now - oldest) }
  end
  return { lanes, redis.call('HGETALL', keys.outcomes) }
end
