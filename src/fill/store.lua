-- Ends leases: stores what was read under those that still stand, and clears the rest.
-- KEYS: the fresh key, n row keys, n guards.
-- ARGV: what the fresh key must start with, the token, n values, then TTLs in milliseconds that the rows take in turn.
-- The value is the row, '-' if it does not exist, or empty to store nothing.
-- Returns how many rows it stored, how many Redis had no room for, and whether the fresh key was as required.
local try, KEYS, ARGV = redis.pcall, KEYS, ARGV
local n, token = (#KEYS - 1) / 2, ARGV[2]
local ttls = #ARGV - 2 - n
local fresh = redis.call('MGET', KEYS[1])[1]
local current = fresh and fresh:sub(1, #ARGV[1]) == ARGV[1]
local guards = redis.call('MGET', unpack(KEYS, n + 2))

local stored, refused, ended = 0, 0, {}
for i = 1, n do
  local guard, value = KEYS[1 + n + i], ARGV[2 + i]
  if guards[i] == token then
    -- An absence keeps the lease's expiry. That counts from before the query, so it ends within the bound.
    if not (current and value == '-' and try('SET', guard, '-', 'KEEPTTL').ok) then
      ended[#ended + 1] = guard
    end
    if current and #value > 1 then
      if try('SET', KEYS[1 + i], value, 'PX', ARGV[3 + n + i % ttls]).ok then
        stored = stored + 1
      else
        refused = refused + 1
      end
    end
  end
end
-- Last, because Redis stops enforcing maxmemory on a script once it has deleted something.
if #ended > 0 then
  redis.call('DEL', unpack(ended))
end
return { stored, refused, current and 1 or 0 }
