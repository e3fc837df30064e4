-- Notes which cluster the data is of, and ends the epoch if it was of another.
--
-- Input:  callerEpoch
--         uid   of the namespace kube-system
-- Output: 1 if it is the same cluster or the first, else 0

local callerEpoch, uid = take(2)

if epoch ~= callerEpoch then return superseded('the epoch has ended') end
local storedUid = redis.call('HGET', meta, 'uid')
evenIfFull()
redis.call('HSET', meta, 'uid', uid)
if not storedUid or storedUid == uid then return 1 end
redis.call('HDEL', meta, 'epoch')
return 0
