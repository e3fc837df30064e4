-- Deletes a cluster's Redis keys in one step, so a cluster that comes back finds all of its old data or none.
--
-- Input:  the keys that find-keys.lua found
-- Output: 1, or 0 if a watcher has joined since begin-erase.lua

if known then return 0 end
for redisKey in takeEach(1) do redis.call('UNLINK', redisKey) end
return 1
