-- Gives the commands of ARGV, each a list of words in which KEY stands for a key, that this user may not
-- run on one of the keys that follow the word '--'. It runs none of them. Gives nil if the server cannot tell.
if not redis.acl_check_cmd then
  return nil
end

local keys, commands = {}, {}
local list = commands
for _, word in ipairs(ARGV) do
  if word == '--' and list == commands then
    list = keys
  else
    list[#list + 1] = word
  end
end

local refused = {}
for _, command in ipairs(commands) do
  for _, key in ipairs(keys) do
    local words = {}
    for word in command:gmatch('%S+') do
      words[#words + 1] = word == 'KEY' and key or word
    end
    if not redis.acl_check_cmd(unpack(words)) then
      refused[#refused + 1] = table.concat(words, ' ')
      break
    end
  end
end
return refused
