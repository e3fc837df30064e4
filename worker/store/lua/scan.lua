-- Walks a hash one page for each call of a script, so that a large lane never holds Redis up.

local SCAN_COUNT = 100

-- Calls `visit(field, value)` for the page at `cursor`. Returns the next cursor, which is '0' after the last page.
local function scanPage(hash, cursor, visit)
  local nextCursor, entries = unpack(redis.call('HSCAN', hash, cursor, 'COUNT', SCAN_COUNT))
  for i = 1, #entries, 2 do visit(entries[i], entries[i + 1]) end
  return nextCursor
end
