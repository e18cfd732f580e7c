site_name: checkrein

exclude_docs: "*.py"

theme:
  name: material
  font: false  # the default fonts load from another host
  features: [content.code.copy, navigation.sections, search.highlight]

plugins: [search]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences:
      relaxed_headers: true  # a block's header may say how tests run it, as in `sh not-run: needs Docker`
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Guides:
      - guides/trace-an-agent.md
      - guides/frameworks.md
      - guides/provider-sdks.md
      - guides/langgraph-pydantic-ai-agents-sdk.md
      - guides/adk-and-crewai.md
      - guides/other-languages.md
      - guides/report-cost.md
      - guides/replay-a-failure.md
      - guides/compare-versions.md
      - guides/gate-a-pull-request.md
      - guides/find-a-regression.md
      - guides/fix-a-problem.md
      - guides/evaluate-a-rag-agent.md
      - guides/calibrate-a-judge.md
      - guides/simulate-a-user.md
      - guides/shadow-a-version.md
      - guides/run-a-canary.md
      - guides/watch-a-release.md
      - guides/build-an-agent.md
      - guides/run-a-server.md
      - guides/migrate.md
  - Reference:
      - General:
          - reference/install.md
          - reference/commands.md
          - reference/settings.md
          - reference/limits.md
          - reference/api.md
          - reference/dashboard.md
          - reference/mcp.md
      - Traces:
          - reference/tracing.md
          - reference/ingest.md
          - reference/cost.md
          - reference/privacy.md
          - reference/replay.md
          - reference/problems.md
          - reference/why.md
      - Evaluation:
          - reference/prompts.md
          - reference/datasets.md
          - reference/assertions.md
          - reference/evaluation.md
          - reference/demo.md
          - reference/revisions.md
          - reference/programs.md
          - reference/gates.md
          - reference/retrieval.md
          - reference/judge.md
          - reference/blame.md
          - reference/improve.md
      - Rollouts:
          - reference/rollouts.md
          - reference/shadow.md
          - reference/watches.md
          - reference/alerts.md
      - Harness:
          - reference/agents.md
          - reference/durable-tasks.md
          - reference/models.md
          - reference/tools.md
          - reference/guards.md
          - reference/context.md
          - reference/memory.md
          - reference/strategies.md
          - reference/teams.md
          - reference/cost-controls.md
      - Operations:
          - reference/server.md
          - reference/projects.md
          - reference/sign-in.md
          - reference/http-api.md
          - reference/hosting.md
          - reference/metrics.md
          - reference/deployment.md
          - reference/clickhouse.md
  - Internals:
      - internals/architecture.md
      - internals/contributing.md
      - internals/format.md
      - internals/statistics.md
      - internals/token-counting.md
      - internals/performance.md
  - glossary.md
