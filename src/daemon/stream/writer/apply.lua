-- Every write of the daemon. It has no shebang, so that it may still delete when Redis is full.
-- KEYS: the state key, the rows to set, the fresh keys to set, the keys to delete.
-- ARGV: the fence to expect, the next fence, the checkpoint, the number of rows, the number of fresh keys;
--   for each row its value and milliseconds, 0 meaning only if cached and with its old expiry;
--   for each fresh key its value and the time it expires;
--   then fields of the state and their values, empty to delete one.
-- Returns 0 if fenced off, 1 if done, 2 if done with the rows deleted because Redis is full.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local state, rows, fresh = KEYS[1], tonumber(ARGV[4]), tonumber(ARGV[5])
local fence = redis.pcall('HGET', state, 'fence') or ''
if type(fence) == 'table' and not fence.err:find('WRONGTYPE') then
  return fence
elseif type(fence) == 'table' and ARGV[1] == '' then
  -- The daemon has read a key of another type as no state at all.
  call('DEL', state)
elseif fence ~= ARGV[1] then
  return 0
end

-- Only a script's first write is held to maxmemory, so a small one has to find out.
local trial = redis.pcall('HSET', state, 'fence', ARGV[1])
local full = type(trial) == 'table'
if full and not (trial.err:find('OOM') or trial.err:find('Out of memory')) then
  return trial
end

local function delete(first, last)
  for from = first, last, 4000 do
    call('DEL', unpack(KEYS, from, math.min(from + 3999, last)))
  end
end

if full then
  -- Counts as the first write even if there is nothing else to delete.
  call('HDEL', state, 'fence')
  delete(2, 1 + rows)
end
delete(2 + rows + fresh, #KEYS)
for i = 1, full and 0 or rows do
  local ttl = ARGV[5 + 2 * i]
  if ttl == '0' then
    call('SET', KEYS[1 + i], ARGV[4 + 2 * i], 'XX', 'KEEPTTL')
  else
    call('SET', KEYS[1 + i], ARGV[4 + 2 * i], 'PX', ttl)
  end
end
for i = rows + 1, rows + fresh do
  call('SET', KEYS[1 + i], ARGV[4 + 2 * i], 'PXAT', ARGV[5 + 2 * i])
end

for i = 6 + 2 * (rows + fresh), #ARGV, 2 do
  if ARGV[i + 1] == '' then
    call('HDEL', state, ARGV[i])
  else
    call('HSET', state, ARGV[i], ARGV[i + 1])
  end
end
call('HSET', state, 'fence', ARGV[2], 'applied', ARGV[3])
return full and 2 or 1
