-- Goes through some of a lane's subjects, worst first, for those whose kind, namespace or name has each of some words.
--
-- Input:  controller
--         from, to   the ends of a range of the `named` entries of one scope
--         only       `failed`, `uncovered` or empty
--         maxRead    how many entries to go through
--         maxFound   how many matches to give
--         then the words, in lower case
-- Output: the last entry that was gone through, or empty if the range has no more
--         rank, key for each match

--- @include findings

local controller, from, to, only, maxRead, maxFound = take(6)
local order = findingsOf(laneOf(controller)).order
local words = {}
for word in takeEach(1) do words[#words + 1] = word end

local function hasWords(text)
  for i = 1, #words do
    if not string.find(text, words[i], 1, true) then return false end
  end
  return true
end

local entries, found = redis.call('ZRANGEBYLEX', order, from, to, 'LIMIT', 0, maxRead), {}
for _, entry in ipairs(entries) do
  -- Few entries pass the first test, which spares the rest being taken apart.
  if hasWords(entry) then
    local scope, rank, label, key = string.match(entry, '^named\t([^\t]*)\t(%d*)\t([^\t]*)\t(.*)')
    local place = table.concat({ only, scope, rank, key }, '\t')
    if hasWords(label) and (only == '' or redis.call('ZSCORE', order, place)) then
      found[#found + 1] = rank
      found[#found + 1] = key
      if #found == 2 * maxFound then return { entry, found } end
    end
  end
end
return { #entries == tonumber(maxRead) and entries[#entries] or '', found }
