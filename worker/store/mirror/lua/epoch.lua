-- Reads the cluster's epoch.
--
-- Input:  none
-- Output: the epoch, or empty if there is none

return epoch or ''
