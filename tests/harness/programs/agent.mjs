// A refund agent on Vercel's `ai`, with nothing of checkrein in it.
// usage: node agent.mjs MAJOR_VERSION CLIENT [traced] < case.json

import { appendFileSync, readFileSync } from "node:fs";
import { z } from "zod";

const [version, client, traced] = process.argv.slice(2);
const { input, prompt } = JSON.parse(readFileSync(0, "utf8"));
const ai = await import(`ai-${version}`);

let tracing;
if (traced) {
  const { OTLPTraceExporter } = await import("@opentelemetry/exporter-trace-otlp-http");
  const { BatchSpanProcessor, NodeTracerProvider } = await import("@opentelemetry/sdk-trace-node");
  tracing = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
  tracing.register();
  if (version >= 7) ai.registerTelemetry(new (await import("@ai-sdk/otel")).OpenTelemetry());
}

const models = {
  chat: async () => (await import(`openai-${version}`)).openai.chat("gpt-5.4"),
  responses: async () => (await import(`openai-${version}`)).openai("gpt-5.4"),
  anthropic: async () => (await import(`anthropic-${version}`)).anthropic("claude-sonnet-4-5"),
  gemini: async () => {
    const settings = { baseURL: `${process.env.GOOGLE_GEMINI_BASE_URL}/v1beta`, apiKey: "test-key" };
    return (await import(`google-${version}`)).createGoogleGenerativeAI(settings)("gemini-2.5-flash");
  },
};

function tool(name, result) {
  const execute = async () => (appendFileSync("ran.txt", `${name}\n`), result);
  return ai.tool({ description: name, inputSchema: z.object({ order_id: z.string() }), execute });
}

const request = {
  model: await models[client](),
  system: prompt,
  prompt: input,
  tools: { get_order: tool("get_order", "lost in transit"), refund: tool("refund", "receipt-7") },
  stopWhen: ai.stepCountIs(5),
  ...(traced && version < 7 ? { experimental_telemetry: { isEnabled: true } } : {}),
};
console.log(client === "anthropic" ? await ai.streamText(request).text : (await ai.generateText(request)).text);
await tracing?.shutdown();
