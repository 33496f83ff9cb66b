// Usage: node mcp_client.cjs PROGRAM '[[TOOL, ARGUMENTS], …]'
// Makes the calls on `PROGRAM mcp` with the official SDK, and prints the tools and results as JSON.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main(command, calls) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args: ["mcp"], env: process.env }));
  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  const results = [];
  for (const [name, args] of JSON.parse(calls)) {
    const result = await client.callTool({ name, arguments: args });
    results.push(result.structuredContent ?? result);
  }
  await client.close();
  console.log(JSON.stringify({ tools, results }));
}

main(...process.argv.slice(2));
