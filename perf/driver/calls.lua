-- wrk's script: sends the requests of a plan (see src/bin/load.rs) in rotation, each call with a
-- number of its own, and checks every reply.

local FIRST, DISTINCT = 100000000, 8192
local requests, texts, waiting, sent = {}, {}, {}, 0
local threads = {}
wrong, example = 0, ""

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local records = {}
  for record in assert(io.open(args[1], "rb")):read("*a"):gmatch("%Z+") do
    table.insert(records, record)
  end
  local text = table.remove(records, 1)
  -- Some peers refuse an id that a call of the previous turn still holds.
  FIRST = FIRST + tonumber(args[2]) * DISTINCT
  for index = 1, DISTINCT do
    local number = string.format("%d", FIRST + index)
    requests[index] = records[index % #records + 1]:gsub("@@@@@@@@@", number)
    texts[index] = '"text":"' .. number .. text .. '"'
  end
end

function request()
  sent = sent % DISTINCT + 1
  waiting[sent] = true
  return requests[sent]
end

function response(status, _, body)
  local index = (tonumber(body:match('"id":(%d+)')) or 0) - FIRST
  if status == 200 and waiting[index] and body:find(texts[index], 1, true) then
    waiting[index] = false
  else
    wrong, example = wrong + 1, status .. " " .. body:sub(1, 400)
  end
end

function done(summary, latency)
  local errors, thread = summary.errors, threads[1]
  local lost = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format(
    '\nfigures {"calls":%d,"seconds":%f,"p50":%f,"p99":%f,"wrong":%d,"lost":%d}\n%s',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e6,
    latency:percentile(99) / 1e6, thread:get("wrong"), lost, thread:get("example")))
end
