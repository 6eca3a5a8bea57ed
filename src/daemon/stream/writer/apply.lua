-- Every write of the daemon. It has no shebang, so that it may still delete when Redis is full.
-- KEYS: the state key, the rows to set, the fresh keys to set, the keys to delete.
-- ARGV: the fence to expect, the next fence, the checkpoint, the number of rows, the number of fresh keys;
--   the rows in runs: a length, the milliseconds (0 meaning only if cached, with the old expiry), and the values;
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
local key, argument = 2, 6
while key < 2 + rows do
  local length, ttl = tonumber(ARGV[argument]), ARGV[argument + 1]
  local option, value = 'PX', ttl
  if ttl == '0' then
    option, value = 'XX', 'KEEPTTL'
  end
  for i = 0, full and -1 or length - 1 do
    call('SET', KEYS[key + i], ARGV[argument + 2 + i], option, value)
  end
  key, argument = key + length, argument + 2 + length
end
for i = 0, fresh - 1 do
  call('SET', KEYS[key + i], ARGV[argument + 2 * i], 'PXAT', ARGV[argument + 2 * i + 1])
end

for i = argument + 2 * fresh, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    call('HDEL', state, ARGV[i])
  else
    call('HSET', state, ARGV[i], ARGV[i + 1])
  end
end
call('HSET', state, 'fence', ARGV[2], 'applied', ARGV[3])
return full and 2 or 1
