// A streamable HTTP server on the official SDK, for one session. It prints its URL, and wants $TOKEN.
const { randomUUID } = require("node:crypto");
const { createServer } = require("node:http");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StreamableHTTPServerTransport } = require("@modelcontextprotocol/sdk/server/streamableHttp.js");

const server = new McpServer({ name: "web", version: "1" });
server.registerTool("greet", {}, () => ({ content: [{ type: "text", text: "hello" }] }));
server.registerTool("die", {}, () => new Promise(() => setTimeout(() => process.exit(1), 100)));
const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID });

const http = createServer((request, response) => {
  if (request.headers.authorization === `Bearer ${process.env.TOKEN}`) {
    transport.handleRequest(request, response);
  } else {
    response.writeHead(401).end("a token is needed");
  }
});
server.connect(transport).then(() => {
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
});
