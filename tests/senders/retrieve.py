"""Makes one search under a real instrumentation, and exports its spans.

usage: python retrieve.py COLLECTOR_URL SENDER
"""

import os
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

URL, SENDER = sys.argv[1:]
QUERY = "When is my refund paid?"
FOUND = {"refunds": "Refunds take five days.", "shipping": "Parcels ship on Mondays."}
DOCUMENTS = [{"id": id, "page_content": text, "metadata": {"source": f"{id}.md"}} for id, text in FOUND.items()]


def langchain():
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from openinference.instrumentation.langchain import LangChainInstrumentor

    class Index(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document(**each) for each in [{"page_content": "We sell hats."}, *DOCUMENTS]]

    class Filtering(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return Index().invoke(query, {"callbacks": run_manager.get_child()})[1:]

    LangChainInstrumentor().instrument()
    Filtering().invoke(QUERY)


def llama_index():
    from llama_index.core import MockEmbedding, Settings, VectorStoreIndex
    from llama_index.core.instrumentation import get_dispatcher
    from llama_index.core.instrumentation.events.rerank import ReRankEndEvent, ReRankStartEvent
    from llama_index.core.llms import MockLLM
    from llama_index.core.postprocessor.types import BaseNodePostprocessor
    from llama_index.core.schema import TextNode
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    class Reranker(BaseNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            get_dispatcher().event(ReRankStartEvent(query=query_bundle, nodes=nodes, top_n=2, model_name="by-id"))
            best = sorted(nodes, key=lambda node: node.id_)[:2]
            get_dispatcher().event(ReRankEndEvent(nodes=best))
            return best

    Settings.tokenizer = str.split  # the default one downloads its vocabulary
    texts = {"welcome": "We sell hats.", **FOUND}
    nodes = [TextNode(id_=id, text=text, metadata={"file_name": f"{id}.md"}) for id, text in texts.items()]
    index = VectorStoreIndex(nodes, embed_model=MockEmbedding(embed_dim=2))
    LlamaIndexInstrumentor().instrument()
    index.as_query_engine(MockLLM(), similarity_top_k=3, node_postprocessors=[Reranker()]).query(QUERY)


def opentelemetry():
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
    from opentelemetry.util.genai.handler import TelemetryHandler
    from opentelemetry.util.genai.types import RetrievalDocument

    with TelemetryHandler().retrieval(data_source_id="help") as search:
        search.query_text, search.documents = QUERY, [RetrievalDocument(id, 0.5) for id in FOUND]


def langfuse():
    import langfuse

    langfuse.Langfuse(base_url=URL, public_key="pk-test", secret_key="sk-test")
    langfuse.observe(as_type="retriever")(find)(QUERY)


def langsmith():
    os.environ["LANGSMITH_TRACING"] = "true"
    import langsmith

    client = langsmith.Client(api_url=URL, api_key="test-key", tracing_mode="otel")
    langsmith.traceable(run_type="retriever", client=client)(find)(QUERY)
    client.flush()


def mlflow():
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{URL}/v1/traces"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    import mlflow
    from mlflow.entities import Document

    mlflow.trace(span_type="RETRIEVER")(lambda words: [Document(**each) for each in DOCUMENTS])(QUERY)
    sys.modules["mlflow.tracing.provider"].provider.get().force_flush()


def find(query):
    return DOCUMENTS


if SENDER != "mlflow":  # which has a provider and an exporter of its own
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
    trace.set_tracer_provider(provider)
globals()[SENDER]()
