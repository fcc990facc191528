// As much of OpenCode as the shim can see, for one session. See shim.py.
import { createInterface } from "node:readline"
import { pathToFileURL } from "node:url"

const sessionID = "ses_1"
const messages = []
const toasts = []
let fetched = 0
let made = 0

const client = {
  session: {
    get: async () => ({ data: { id: sessionID } }),
    message: async () => ({}), // As when the next prompt has removed it.
    messages: async ({ query }) => {
      const data = messages.slice(-query.limit)
      fetched += data.length
      return { data }
    },
  },
  tui: { showToast: async ({ body }) => toasts.push(body.message) },
}
const { Ovmem } = await import(pathToFileURL(process.argv[2]))
const hooks = await Ovmem({ client, directory: process.cwd() })
const emit = (type, properties) => hooks.event({ event: { type, properties: { sessionID, ...properties } } })

const failed = (error) => `Error: ${error.message}`

function message(role, text, ...parts) {
  const at = Date.now() + ++made
  const info = { id: `msg_${made}`, role, time: { created: at, completed: at } }
  return { info, parts: [{ id: `prt_${made}`, type: "text", text }, ...parts] }
}

const methods = {
  async prompt(text) {
    const { info, parts } = message("user", text)
    await hooks["chat.message"]({ sessionID }, { message: info, parts })
    messages.push({ info, parts })
    await emit("session.status", { status: { type: "busy" } })
    return parts.find((part) => part.synthetic)?.text ?? ""
  },
  reply(text, ...parts) {
    messages.push(message("assistant", text, ...parts))
    return emit("session.status", { status: { type: "idle" } })
  },
  async undo() {
    const [first] = messages.splice(messages.findLastIndex(({ info }) => info.role === "user"))
    await emit("session.updated", { info: { id: sessionID, revert: { messageID: first.info.id } } })
    await emit("message.removed", { messageID: first.info.id })
    await emit("session.updated", { info: { id: sessionID } })
  },
  async compact() {
    const output = { context: [] }
    await hooks["experimental.session.compacting"]({ sessionID }, output)
    return output.context.join("\n")
  },
  call: (name, given) => hooks.tool[name].execute(given, { sessionID, ask: async () => {} }).catch(failed),
  memory: (given) => methods.call("memory", given),
  before: (tool, args) => hooks["tool.execute.before"]({ tool, sessionID }, { args }).catch(failed),
  async configure(config) {
    await hooks.config(config)
    return config
  },
  tools: () => Object.keys(hooks.tool),
  toasts: () => toasts,
  fetched: () => fetched,
  dispose: () => hooks.dispose(),
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line)
  try {
    console.log(JSON.stringify({ id, result: (await methods[method](...params.arguments)) ?? null }))
  } catch (error) {
    console.log(JSON.stringify({ id, error: error.stack }))
  }
}
