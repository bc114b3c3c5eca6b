// An MCP server on version 1 of the TypeScript SDK, which runs each refund as an MCP 2025-11-25 task.
const { appendFileSync } = require("node:fs");
const { InMemoryTaskStore } = require("@modelcontextprotocol/sdk/experimental/tasks");
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { z } = require("zod");

const capabilities = { tasks: { requests: { tools: { call: {} } } } };
const server = new McpServer({ name: "stripe", version: "1" }, { capabilities, taskStore: new InMemoryTaskStore() });
const schemas = { inputSchema: { payment_intent: z.string() }, outputSchema: { id: z.string() } };

server.experimental.tasks.registerToolTask("create_refund", schemas, {
  async createTask({ payment_intent }, { taskStore }) {
    appendFileSync("effects", `${payment_intent}\n`);
    const task = await taskStore.createTask({ pollInterval: 20 });
    const result = { content: [], structuredContent: { id: `re_${payment_intent}` } };
    setTimeout(() => taskStore.storeTaskResult(task.taskId, "completed", result), 100);
    return { task };
  },
  getTask: (_, { taskId, taskStore }) => taskStore.getTask(taskId),
  getTaskResult: (_, { taskId, taskStore }) => taskStore.getTaskResult(taskId),
});
server.connect(new StdioServerTransport());
