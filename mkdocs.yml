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
