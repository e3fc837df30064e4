-- Removes claims, except those that have been renewed since the caller read them.
--
-- Input:  claim, renewedAt for each
-- Output: none

--- @include membership

for claim, renewedAt in takeEach(2) do
  if tonumber(redis.call('ZSCORE', claimsKey, claim)) == tonumber(renewedAt) then
    redis.call('ZREM', claimsKey, claim)
  end
end
