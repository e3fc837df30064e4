-- Extends leases. A holder that has lost them is added again, so that no other gets them while its work stops.
--
-- Input:  for each holder: its id, the epoch of its grant, and its leases' names with spaces between them
-- Output: for each holder, 1 if it has held them without a break, else 0
--         the reply of `upkeep`

--- @include leases

local kept = {}
for holder, grantEpoch, names in takeEach(3) do
  kept[#kept + 1] = epoch == grantEpoch and isHolding(holder) and 1 or 0
  keepFor(holdsKey, holder, LOCK_MS)
  for name in string.gmatch(names, '%S+') do keepFor(leaseOf(name).holders, holder, LOCK_MS) end
end
return { kept, upkeep() }
