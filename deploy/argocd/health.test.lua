-- Run from the repository's root: lua5.1 deploy/argocd/health.test.lua
local function check(expected, message, status, annotations)
  local script = assert(loadfile("deploy/argocd/health.lua"))
  -- Argo CD opens no library but the base one.
  local obj = { metadata = { generation = 2, annotations = annotations }, status = status }
  local health = setfenv(script, { obj = obj, ipairs = ipairs })()
  assert(health.status == expected, expected .. " is " .. health.status)
  assert(health.message:find(message, 1, true), health.message)
end

local function status(phase, generation)
  local conditions = { { type = "Other", message = "wrong" }, { type = "Ready", message = "why" } }
  return { phase = phase, observedGeneration = generation or 2, conditions = conditions }
end

local paused = { ["peerkeeper.io/paused"] = "true" }
check("Progressing", "not yet reported", nil)
check("Progressing", "not yet reported", { observedGeneration = -1 })
check("Progressing", "not yet reported", status("Ready", 1))
check("Progressing", "why", status("Pending"))
check("Progressing", "why", status("Configuring"))
check("Healthy", "why", status("Ready"))
check("Degraded", "why", status("Degraded"))
check("Degraded", "why", status("Degraded"), paused)
check("Suspended", "paused", status("Ready"), paused)
print("health.lua passes")
