-- Tells whether the mirror shows some writes.
--
-- Input:  expectations   a JSON list
-- Output: 1 if it shows them all, else 0

--- @include expectations

local expectations = take(1)

return areAllMet(cjson.decode(expectations)) and 1 or 0
