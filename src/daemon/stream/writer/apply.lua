-- Every write of the daemon. It has no shebang, so that it may still delete when Redis is full.
-- KEYS: the state key, the rows to set, the fresh keys to set, the change sets, the keys to delete.
-- ARGV: the fence to expect, the next fence, the checkpoint, the numbers of rows, fresh keys and change sets;
--   the rows in runs: a length, the milliseconds (0 meaning only if cached, with the old expiry), and the values;
--   for each fresh key its value and the time it expires;
--   for each change set the stamps before and after, its last member, its marks, its milliseconds to live, the most
--   members, and the number and names of the members that say where its span begins;
--   then fields of the state and their values, empty to delete one.
-- Returns 0 if fenced off, 1 if done, 2 if done with the rows deleted because Redis is full.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local state, rows, fresh, sets = KEYS[1], tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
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

local function add(set, score, members)
  local words = {}
  for i, member in ipairs(members) do
    words[2 * i - 1], words[2 * i] = score, member
  end
  if #words > 0 then call('ZADD', set, unpack(words)) end
end

-- The end of the span moves last, so a failure on the way leaves a set that covers nothing new.
local function extend(set, from, to, last, marks, ttl, most, _, ...)
  local starts = {...}
  if from == to or tonumber(call('ZSCORE', set, last) or -1) ~= tonumber(from) or not call('ZSCORE', set, starts[1]) then
    call('UNLINK', set)
    add(set, from, starts)
  end
  local members = {}
  for mark in marks:gmatch('%S+') do
    members[#members + 1] = mark
  end
  add(set, to, members)
  local size = call('ZCARD', set)
  if size > tonumber(most) then
    local rank = size - math.floor(most * 3 / 4)
    local oldest = call('ZRANGE', set, rank, rank, 'WITHSCORES')[2]
    call('ZREMRANGEBYSCORE', set, '-inf', oldest)
    add(set, oldest, starts)
  end
  call('ZADD', set, to, last)
  call('PEXPIRE', set, ttl)
end

if full then
  -- Counts as the first write even if there is nothing else to delete.
  call('HDEL', state, 'fence')
  delete(2, 1 + rows)
end
delete(2 + rows + fresh + sets, #KEYS)
local key, argument = 2, 7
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
key, argument = key + fresh, argument + 2 * fresh
for i = 0, sets - 1 do
  local last = argument + 6 + tonumber(ARGV[argument + 6])
  -- The set may be of another type, or the user may lack the commands. That costs only hits.
  if full or not pcall(extend, KEYS[key + i], unpack(ARGV, argument, last)) then
    call('DEL', KEYS[key + i])
  end
  argument = last + 1
end

for i = argument, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    call('HDEL', state, ARGV[i])
  else
    call('HSET', state, ARGV[i], ARGV[i + 1])
  end
end
call('HSET', state, 'fence', ARGV[2], 'applied', ARGV[3])
return full and 2 or 1
