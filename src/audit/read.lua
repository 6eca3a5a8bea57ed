-- Returns the values of the first KEYS, up to and including the one that takes them past ARGV[1] bytes.
local values, room = {}, tonumber(ARGV[1])
for i, key in ipairs(KEYS) do
  values[i] = redis.call('MGET', key)[1]
  room = room - #(values[i] or '')
  if room < 0 then
    break
  end
end
return values
