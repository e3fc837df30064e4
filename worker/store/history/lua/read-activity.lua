-- Reads the cluster's recent activity.
--
-- Input:  sinceStep
-- Output: the current step, and entries that cover the steps from `sinceStep` on. Idle steps have none, so some of the
--         entries may be older

--- @include history

local sinceStep = take(1)

local count = math.max(1, math.min(currentStep - sinceStep + 1, KEPT_STEPS))
return { currentStep, redis.call('LRANGE', activityKey, -count, -1) }
