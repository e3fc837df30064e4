-- Changes the findings of keys whose locks are still held. A list is sent only after Redis has said that it lacks it.
--
-- Input:  for each key:
--           controller, key, token, lockEpoch
--           change      the JSON of its record, `withdraw`, `keep`, or `wait` if findings are yet to come
--           maxListed   the most findings that the lane's lists may have in all
--           the number of lists that are sent, then digest, text for each
-- Output: for each key, the digests of the lists to send, `full` if there is no room for them, or 0 if it is done

--- @include findings

local function publish(lane, key, json, maxListed, texts)
  local findings = findingsOf(lane)
  if storedRecord(findings, key) == json then return end

  local new, missing, size = {}, {}, 0
  for _, part in ipairs(cjson.decode(json).parts) do
    if part.list ~= '' and not new[part.list] and redis.call('HEXISTS', findings.lists, part.list) == 0 then
      new[part.list], size = true, size + part.listed
      if not texts[part.list] then missing[#missing + 1] = part.list end
    end
  end
  if size > 0 and size + (redis.call('HGET', findings.counts, 'listed') or 0) > maxListed then return 'full' end
  if #missing > 0 then return missing end
  redis.call('ZADD', publishersKey, now, lane.controller)
  for digest in pairs(new) do
    redis.call('HSET', findings.lists, digest, texts[digest])
    indexList(findings, digest, texts[digest], 1)
  end
  replaceFindings(findings, key, json)
end

local function apply(lane, key, change, maxListed, texts)
  local findings = findingsOf(lane)
  if change == 'wait' and not storedRecord(findings, key) then
    redis.call('ZADD', publishersKey, now, lane.controller)
    redis.call('SADD', findings.awaited, key)
  elseif change == 'wait' or change == 'keep' then
    redis.call('SREM', findings.awaited, key)
    dropFindingsIfGone(findings, key)
  elseif change == 'withdraw' or isUnwatched(key) then
    -- A worker may still have a namespace that the watchers have left.
    replaceFindings(findings, key)
  else
    return publish(lane, key, change, maxListed, texts)
  end
end

local replies = {}
for controller, key, token, lockEpoch, change, maxListed in takeEach(6) do
  local lane, texts = laneOf(controller), {}
  for _ = 1, take(1) do
    local digest, text = take(2)
    texts[digest] = text
  end
  local isLocked = holdsLock(lane, key, token) and epoch == lockEpoch
  replies[#replies + 1] = isLocked and apply(lane, key, change, tonumber(maxListed), texts) or 0
end
return replies
