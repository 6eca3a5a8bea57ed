-- Takes the lease on each row that is neither cached nor guarded, while the table may be served.
-- KEYS: the fresh key, n row keys, n guards.
-- ARGV: what the fresh key must start with, the token, its milliseconds, whether to return cached rows.
-- Returns nothing if the table may not be served. Otherwise the fresh key's value, and for each row its
-- value or a number: 0 Redis is full, 1 leased, 2 leased by another, 3 does not exist, 4 cached.
local n = (#KEYS - 1) / 2
local found = redis.call('MGET', unpack(KEYS))
local fresh = found[1]
if not fresh or fresh:sub(1, #ARGV[1]) ~= ARGV[1] then
  return {}
end

local answer = { fresh }
for i = 2, n + 1 do
  local row, guard = found[i], found[i + n]
  if row then
    answer[i] = ARGV[4] == '1' and row or 4
  elseif guard then
    answer[i] = guard == '-' and 3 or 2
  else
    local reply = redis.pcall('SET', KEYS[i + n], ARGV[2], 'PX', ARGV[3])
    if reply.err and not (reply.err:find('OOM') or reply.err:find('Out of memory')) then
      return reply
    end
    answer[i] = reply.ok and 1 or 0
  end
end
return answer
