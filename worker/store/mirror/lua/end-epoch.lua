-- Ends an epoch, unless it has ended already. The next watcher to join begins another.
--
-- Input:  endingEpoch
-- Output: none

local endingEpoch = take(1)

if epoch == endingEpoch then redis.call('HDEL', meta, 'epoch') end
