-- Removes reservations, except those that have been renewed since the caller read them.
--
-- Input:  reservation, renewedAt for each
-- Output: none

--- @include membership

for reservation, renewedAt in takeEach(2) do
  if tonumber(redis.call('ZSCORE', reservationsKey, reservation)) == tonumber(renewedAt) then
    redis.call('ZREM', reservationsKey, reservation)
  end
end
