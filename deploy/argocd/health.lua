-- Argo CD's health check for each of peerkeeper's four kinds. Argo CD sets the global `obj`.
-- luacheck: read globals obj

---@alias Health {status: string, message: string}
---@alias Condition {type: string, message: string?}

---@type {phase: string?, observedGeneration: integer?, conditions: Condition[]?}
local status = obj.status or {}

---@param state string
---@return Health
local function health(state)
  for _, condition in ipairs(status.conditions or {}) do
    if condition.type == "Ready" then
      return { status = state, message = condition.message or "" }
    end
  end
  return { status = state, message = "" }
end

if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "The operator has not yet reported on this spec." }
elseif status.phase == "Degraded" then
  return health("Degraded")
elseif (obj.metadata.annotations or {})["peerkeeper.io/paused"] == "true" then
  return { status = "Suspended", message = "The annotation peerkeeper.io/paused is set." }
elseif status.phase == "Ready" then
  return health("Healthy")
end
return health("Progressing")
