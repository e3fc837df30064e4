-- Notes why a stream cannot be followed, or that it can be again.
--
-- Input:  streamId, token
--         problem     or empty if it has ended
--         isRefused   1 if the API server forbids the stream or does not serve the kind
-- Output: none

--- @include stream-writer

local problem, isRefused = take(2)

evenIfFull()
if problem == '' then return clearProblem() end
-- The grace period runs from the first problem, however often the words change.
local isFirst = redis.call('HSET', stream.state, 'problem', problem, 'refused', isRefused) > 0
if isFirst then redis.call('HSET', stream.state, 'problemAt', now) end
