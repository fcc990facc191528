// ovmem for OpenCode. This file only carries events to the Python core and its answers back:
// what they mean is decided in ovmem/hosts/opencode/. It imports nothing that needs installing.
import { spawn } from "node:child_process"
import { randomUUID } from "node:crypto"
import { createInterface } from "node:readline"
import { fileURLToPath } from "node:url"
import { isMainThread } from "node:worker_threads"

// `ovmem setup` puts the core's command here. Until then it is the launcher beside this file.
const CORE = null

const COMMAND = CORE ?? [fileURLToPath(new URL("ovmem", import.meta.url))]
const SERVE = [...COMMAND, "serve", "--host", "opencode"]
const WAIT_MS = { start: 5_000, prompt: 8_000, save: 10_000, tool: 60_000, summary: 30_000, exit: 6_000 }
const PAGE = 8
const OUTPUT_CHARS = 4_000 // Of each end of a command that worked.
const PATH_ARGUMENTS = {
  read: ["filePath"],
  edit: ["filePath"],
  write: ["filePath"],
  glob: ["path", "pattern"],
  grep: ["path"],
}

/** Rules for the upstream plugin's tools hold for ours. The last match wins, so each follows its original. */
function carryOver(rules) {
  if (!rules || typeof rules !== "object") return
  const given = { ...rules }
  for (const [tool, rule] of Object.entries(given)) {
    delete rules[tool]
    rules[tool] = rule
    const ours = tool.replace(/^openviking(?=[_*])/, "ovmem")
    if (!(ours in given)) rules[ours] = rule
  }
}

/** What the core reads of a part. Tool output, diffs and attachments are most of its bytes. */
function slim({ type, text, synthetic, ignored, metadata, tool, state }) {
  if (type === "text") return { type, text, synthetic, ignored, metadata: { typed: metadata?.typed } }
  if (type !== "tool") return { type }
  const { filePath, command, questions } = state.input ?? {}
  const { exit, answers } = state.metadata ?? {}
  const files = state.metadata?.files?.map?.(({ filePath, movePath }) => ({ filePath, movePath }))
  let output = typeof exit === "number" ? state.output : undefined
  if (!exit && output?.length > 2 * OUTPUT_CHARS) output = output.slice(0, OUTPUT_CHARS) + output.slice(-OUTPUT_CHARS)
  const input = { filePath, command, questions }
  return { type, tool, state: { input, output, error: state.error, metadata: { exit, answers, files } } }
}

const slimMessage = ({ info: { id, role, time, summary, path }, parts }) => ({
  info: { id, role, time, summary: summary === true, path },
  parts: parts.map(slim),
})

/** What `promise` gives, or undefined if it fails or takes longer than `ms`. */
function within(ms, promise) {
  let timer
  const late = new Promise((resolve) => (timer = setTimeout(resolve, ms)))
  return Promise.race([promise.catch(() => {}), late]).finally(() => clearTimeout(timer))
}

/** The core as a child process, spoken to in MCP. One that has died is started again by the next request. */
class Core {
  #running = undefined
  #closed = false
  #nextId = 0

  constructor(cwd) {
    this.cwd = cwd
  }

  /** The result, or undefined. Never rejects. */
  request(method, params, ms) {
    return within(ms, this.#send(method, params))
  }

  async close() {
    const running = this.#running
    this.#closed = true
    running?.child.stdin.end()
    if (running && !(await within(WAIT_MS.exit, running.ended))) running.child.kill("SIGKILL")
  }

  async #send(method, params) {
    const { child, waiting } = this.#running ?? this.#start()
    const id = ++this.#nextId
    child.stdin.write(JSON.stringify({ jsonrpc: "2.0", id, method, params }) + "\n")
    return new Promise((resolve) => waiting.set(id, resolve))
  }

  #start() {
    if (this.#closed) throw new Error("OpenCode is closing.")
    const [program, ...options] = SERVE
    const stdio = ["pipe", "pipe", "ignore"]
    const child = spawn(program, options, { cwd: this.cwd, stdio, windowsHide: true })
    const waiting = new Map()
    const ended = new Promise((resolve) => child.on("error", resolve).on("close", resolve)).then(() => {
      this.#running = undefined
      waiting.forEach((resolve) => resolve())
      return true
    })
    child.stdin.on("error", () => {}) // `ended` follows.
    createInterface({ input: child.stdout }).on("line", (line) => {
      try {
        const { id, result, error } = JSON.parse(line)
        waiting.get(id)?.(result ?? { isError: true, content: [{ text: error.message }] })
        waiting.delete(id)
      } catch {} // A wrapper script may print something of its own.
    })
    this.#running = { child, waiting, ended }
    this.request("initialize", { clientInfo: { name: "ovmem-shim" } }, WAIT_MS.start)
    return this.#running
  }
}

export const Ovmem = async ({ client, directory }) => {
  const core = new Core(directory)
  const sessions = new Map()
  const reverts = new Map()
  const tools = (await core.request("tools/list", {}, WAIT_MS.start))?.tools ?? []
  let answering = true

  const toast = (message, variant) =>
    within(WAIT_MS.start, client.tui.showToast({ body: { title: "ovmem", message, variant } }))

  function sessionOf(id) {
    if (!sessions.has(id)) {
      const info = within(WAIT_MS.start, client.session.get({ path: { id } }))
      sessions.set(id, { id, info, cursor: undefined, prompted: false, prompts: new Map(), saving: Promise.resolve() })
    }
    return sessions.get(id)
  }

  async function hook(name, session, fields, ms) {
    const { parentID: parent_id, permission } = (await session.info)?.data ?? {}
    // The TUI runs us in a worker. There a person types, also in a session that a script began.
    const origin = isMainThread ? { permission, scripted: process.argv.includes("run") } : {}
    const where = { session_id: session.id, parent_id, cwd: directory }
    const payload = { hook_event_name: name, ...where, ...origin, ...fields }
    const result = await core.request("tools/call", { name: "hook", arguments: payload }, ms)
    if (!result && answering) toast(`No answer from ${COMMAND[0]}. Run \`ovmem doctor\`.`, "warning")
    answering = Boolean(result)
    const answer = JSON.parse((!result?.isError && result?.content[0].text) || "{}")
    if (answer.systemMessage) toast(answer.systemMessage, "info")
    return answer
  }

  const ask = (name, id, fields) => within(WAIT_MS.prompt, hook(name, sessionOf(id), fields, WAIT_MS.prompt))

  /** The messages after the cursor, fetched from the end so that a long session costs no more. */
  async function unsaved({ id, cursor, prompts }) {
    for (let limit = PAGE; ; limit *= 4) {
      const { data } = await client.session.messages({ path: { id }, query: { limit } })
      const at = data.findIndex(({ info }) => info.id === cursor)
      if (at < 0 && data.length >= limit) continue
      const messages = data.slice(at + 1).map(slimMessage)
      for (const each of messages) if (each.info.role === "user") prompts.set(each.info.id, each)
      return messages
    }
  }

  /** The cursor moves only when the core says that the messages are on disk. */
  function save(name, session) {
    const job = async () => {
      const messages = (await within(WAIT_MS.save, unsaved(session))) ?? []
      const answer = await hook(name, session, { messages, undone: session.undone }, WAIT_MS.save)
      if (answer.saved) Object.assign(session, { cursor: answer.saved, undone: undefined })
      return answer
    }
    return (session.saving = session.saving.then(job).catch(() => ({})))
  }

  /** The prompts and summaries that a fork or a resumed session starts with. They may have paused memory. */
  async function earlierIn(session) {
    const messages = session.prompts.size ? [] : await within(WAIT_MS.start, unsaved(session))
    return messages?.filter(({ info }) => info.role === "user" || info.summary)
  }

  async function recall(sessionID, parts) {
    const session = sessionOf(sessionID)
    const revert = reverts.get(sessionID)
    reverts.delete(sessionID)
    // A prompt that follows /undo at once removes the message before it can be fetched.
    const undone = revert && (session.prompts.get(revert.messageID) ?? (await revert.message))
    Object.assign(session, { prompted: true, undone: undone ?? session.undone })
    const fields = { parts: parts.map(slim), undone: Boolean(revert), earlier: await earlierIn(session) }
    return (await hook("chat.message", session, fields, WAIT_MS.prompt)).context
  }

  /** /undo only notes the first message to go, and /redo drops that note. The next prompt removes them. */
  function followRevert({ id, revert }) {
    const known = reverts.get(id)
    if (!revert && !known?.removed) reverts.delete(id)
    if (!revert || revert.messageID === known?.messageID) return
    const fetched = client.session.message({ path: { id, messageID: revert.messageID } })
    const message = within(WAIT_MS.start, fetched.then(({ data }) => slimMessage(data)))
    reverts.set(id, { messageID: revert.messageID, message, removed: false })
  }

  async function end(session) {
    const answer = await within(WAIT_MS.save, save("session.end", session))
    // The TUI ends its worker after 5 s, too soon for a model. There the next session makes the summary.
    if (answer?.summary_due && isMainThread) await hook("session.summary", session, {}, WAIT_MS.summary)
  }

  /** The announcement tells the core whose call it is. OpenCode leaves it to a plugin to ask permission. */
  async function callTool(name, given, context) {
    await context.ask({ permission: name, patterns: ["*"], always: ["*"], metadata: {} })
    const call_id = randomUUID()
    await ask("tool.calling", context.sessionID, { call_id })
    const params = { name, arguments: given, _meta: { "ovmem/call": call_id } }
    const result = await core.request("tools/call", params, WAIT_MS.tool)
    if (!result || result.isError) throw new Error(result?.content[0].text ?? "ovmem did not answer.")
    return result.content[0].text
  }

  const described = ({ name, description, inputSchema }) => [
    name,
    { description, args: inputSchema.properties, execute: (given, context) => callTool(name, given, context) },
  ]

  return {
    // The OpenViking server's own tools. Under the name "memory", its `forget` would be `memory_forget`.
    config: async (config) => {
      config.mcp ??= {}
      config.mcp.ovmem ??= { type: "local", command: SERVE, environment: { OVMEM_RELAY_ONLY: "1" } }
      for (const scope of [config, ...Object.values(config.agent ?? {})]) carryOver(scope?.permission)
    },
    tool: Object.fromEntries(tools.map(described)),
    // OpenCode takes every one of `args` for required; the whole schema says which are.
    "tool.definition": async ({ toolID }, output) => {
      const tool = tools.find(({ name }) => name === toolID)
      if (tool) output.jsonSchema = tool.inputSchema
    },
    // An exception here would fail the user's prompt, and so would a part whose id is not like OpenCode's.
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const text = await within(WAIT_MS.prompt, recall(sessionID, parts))
      if (!text) return
      const ids = { id: `${parts.at(-1).id}m`, sessionID, messageID: message.id }
      parts.push({ ...ids, type: "text", text, synthetic: true })
    },
    // The template, with the output of its shell lines, is about to become the user's message.
    "command.execute.before": async ({ command, arguments: words }, { parts }) => {
      const part = parts.find(({ type, synthetic }) => type === "text" && !synthetic)
      if (part) part.metadata = { ...part.metadata, typed: `/${command} ${words}`.trim() }
    },
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      const path = PATH_ARGUMENTS[tool]?.map((name) => args?.[name]).find((each) => /viking:/i.test(each))
      let answer
      if (path) answer = await ask("tool.opening", sessionID, { path })
      else if (tool === "bash") answer = await ask("tool.running", sessionID, { command: args?.command })
      if (answer?.refusal) throw new Error(answer.refusal)
    },
    "tool.execute.after": async ({ sessionID, args }, result) => {
      if (!result?.metadata?.exit) return
      const answer = await ask("tool.failed", sessionID, { command: args?.command, printed: result.output })
      if (answer?.context) result.output += `\n\n${answer.context}`
    },
    "experimental.session.compacting": async ({ sessionID }, output) => {
      const { context } = await save("session.compacting", sessionOf(sessionID))
      if (context) output.context.push(context)
    },
    event: async ({ event: { type, properties } }) => {
      if (type === "session.updated") followRevert(properties.info)
      const revert = type === "message.removed" && reverts.get(properties.sessionID)
      if (revert) revert.removed = true
      const session = type === "session.status" && sessions.get(properties.sessionID)
      if (!session) return
      if (properties.status.type === "idle") save("session.idle", session)
      // The prompt is stored by now. Saving it at once means that a host killed in mid-turn loses nothing.
      if (session.prompted && properties.status.type === "busy") {
        session.prompted = false
        save("session.busy", session)
      }
    },
    // Event handlers are not awaited at exit; this is.
    dispose: async () => {
      await Promise.allSettled([...sessions.values()].map(end))
      await core.close()
    },
  }
}
