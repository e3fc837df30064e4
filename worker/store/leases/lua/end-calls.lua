-- Ends calls. A waiter that is not coming also gives up its turn and its place in the line.
--
-- Input:  name, waiter, isComing (1 or 0) for each call
-- Output: the reply of `upkeep`

--- @include leases

for name, waiter, isComing in takeEach(3) do
  local lease = leaseOf(name)
  endCall(lease, waiter)
  if isComing == '0' then
    leaveLine(lease, parseWaiter(waiter))
    endTurn(lease, waiter)
    admit(lease)
  end
end
return upkeep()
