-- A dataset is written once and never changes.

function operations.create_dataset(tenant, id, format, table_key, fingerprint, summary, ttl)
  local key = keys.record(tenant, 'dataset', id)
  if redis.call('EXISTS', key) == 0 then
    local sequence = redis.call('INCR', keys.sequence(tenant))
    redis.call('HSET', key, 'format', format, 'id', id, 'sequence', sequence, 'table', table_key,
      'fingerprint', fingerprint, 'summary', summary, 'created_at', stamp(now))
    redis.call('ZADD', keys.datasets(tenant), sequence, id)
    redis.call('ZREM', keys.trash, table_key)
    if ttl ~= '' then expire(tenant, 'dataset', id, ttl) end
  end
  return redis.call('HGETALL', key)
end

function operations.find_table(tenant, id)
  return redis.call('HGET', keys.record(tenant, 'dataset', id), 'table')
end

function operations.list_datasets(tenant, cursor, limit)
  return page(keys.datasets(tenant), tenant, 'dataset', cursor, limit)
end

-- Returns the outcome, and the storage keys that are now trash.
function operations.delete_dataset(tenant, id)
  local key = keys.record(tenant, 'dataset', id)
  local table_key = redis.call('HGET', key, 'table')
  if not table_key then return { 'missing', {} } end
  if in_use(key) then return { 'in_use', {} } end
  forget(tenant, 'dataset', id)
  redis.call('ZREM', keys.datasets(tenant), id)
  trash(table_key)
  return { 'deleted', { table_key } }
end
