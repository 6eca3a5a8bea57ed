-- Runs one of sysbench's own transactions for each line of input, and prints the rows that it read as one line.
-- A line has `read` or `write`, and the ids that the transaction is to use in place of sysbench's random ones.
require("oltp_read_write")

local read_and_write, prepare = event, prepare_statements
local ids, rows

local function keeping_rows(statement)
   return {
      close = function() statement:close() end,
      execute = function()
         local result = statement:execute()
         for _ = 1, result.nrows do
            local value = result:fetch_row()[1]
            -- A sum comes as eight bytes.
            rows[#rows + 1] = #value == 8 and table.concat({value:byte(1, 8)}, ".") or value
         end
      end,
   }
end

function prepare_statements()
   prepare()
   for name, statement in pairs(stmt[1]) do
      if name:find("_selects") or name:find("_ranges") then stmt[1][name] = keeping_rows(statement) end
   end
   sysbench.rand.default = function() return tonumber(ids()) end
end

function event()
   local line = io.read()
   if not line then os.exit(0) end
   ids, rows = line:gmatch("%d+"), {}
   local writes = line:find("^write") and 1 or 0
   sysbench.opt.index_updates, sysbench.opt.non_index_updates, sysbench.opt.delete_inserts = writes, writes, writes
   read_and_write()
   io.write(table.concat(rows, " "), "\n")
   io.flush()
end
