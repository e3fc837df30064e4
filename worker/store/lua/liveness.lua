-- Judges the entries that processes leave in a cluster. An entry lasts a little while by itself, and after that for as
-- long as its process has a heartbeat. The heartbeats may be on another node, so the caller passes them in as `live`:
-- the ids with a space on either side of each, or `*` if it cannot tell.

-- Whether an entry still counts. While the caller cannot tell who is alive, every entry does.
local function isAlive(live, process, expires)
  return tonumber(expires) >= now or live == '*' or string.find(live, ' ' .. process .. ' ', 1, true)
end
