// A streamable HTTP server on the official SDK, for one session at a time. It prints its URL, and wants $TOKEN.
const { randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { InMemoryEventStore } = require("@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

/** @type {StreamableHTTPServerTransport} */
let transport;

/**
 * Forgets the session, as a new process would.
 * @returns {Promise<void>}
 */
function start() {
  const server = new McpServer({ name: "web", version: "1" });
  server.registerTool("greet", {}, () => ({ content: [{ type: "text", text: "hello" }] }));
  server.registerTool("die", {}, () => new Promise(() => setTimeout(() => process.exit(1), 100)));
  server.registerTool("restart", {}, () => start().then(() => ({ content: [] })));
  server.registerTool("restart_in_call", {}, () => {
    return new Promise(() => setTimeout(() => start().then(() => http.closeAllConnections()), 100));
  });
  // With an event store, a client tries to resume a reply that was cut.
  const eventStore = new InMemoryEventStore();
  transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, eventStore });
  return server.connect(transport);
}

const http = createServer((request, response) => {
  if (request.headers.authorization === `Bearer ${process.env.TOKEN}`) {
    transport.handleRequest(request, response);
  } else {
    response.writeHead(401).end("a token is needed");
  }
});
start().then(() => {
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
});
