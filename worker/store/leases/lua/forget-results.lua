-- Removes every shared result of some controllers at once, which suits a sandbox and not a large pool.
--
-- Input:  the controllers
-- Output: none

--- @include leases

for controller in takeEach(1) do
  local ends, sizes = resultsOf(controller)
  for _, name in ipairs(redis.call('ZRANGE', ends, 0, -1)) do redis.call('DEL', leaseOf(name).result) end
  redis.call('DEL', ends, sizes)
end
