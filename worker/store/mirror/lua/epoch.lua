-- Reads the cluster's epoch, and ends it if the caller names it. The next watcher to join begins another.
--
-- Input:  endingEpoch   or empty to read only
-- Output: the epoch as it was, or empty if there was none

local endingEpoch = take(1)

if epoch == endingEpoch then redis.call('HDEL', meta, 'epoch') end
return epoch or ''
