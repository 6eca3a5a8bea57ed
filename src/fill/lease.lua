-- Takes the lease on each row that is neither cached nor guarded, while the table may be served.
-- KEYS: the fresh key, n row keys, n guards.
-- ARGV: what the fresh key must start with, the token, its milliseconds, how many bytes of cached rows to return.
-- Returns nothing if the table may not be served. Otherwise the fresh key's value, and for each row its
-- value or a number: 0 Redis is full, 1 leased, 2 leased by another, 3 does not exist, 4 cached.
local call, try, KEYS = redis.call, redis.pcall, KEYS
local n, token, life, room = (#KEYS - 1) / 2, ARGV[2], ARGV[3], tonumber(ARGV[4])
local fresh = call('MGET', KEYS[1])[1]
if not fresh or fresh:sub(1, #ARGV[1]) ~= ARGV[1] then
  return {}
end

local answer = { fresh }
for i = 2, n + 1 do
  -- Reading a row only to see that it exists would copy it, and a thousand large ones would stall Redis.
  local claim = call('PTTL', KEYS[i]) ~= -2 and 4
  if not claim then
    local guard = try('SET', KEYS[i + n], token, 'NX', 'GET', 'PX', life)
    if type(guard) ~= 'table' then
      claim = not guard and 1 or guard == '-' and 3 or 2
    elseif guard.err:find('OOM') or guard.err:find('WRONGTYPE') then
      claim = call('MGET', KEYS[i + n])[1] == '-' and 3 or 0
    else
      return guard
    end
  elseif room > 0 then
    -- A key of another type gives an empty value, which the caller knows for no row and deletes.
    claim = call('MGET', KEYS[i])[1] or ''
    room = room - #claim
  end
  answer[i] = claim
end
return answer
