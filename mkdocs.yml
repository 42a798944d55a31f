site_name: jaxrl
site_description: Simulate, train, log, evaluate off-policy and predict, in JAX.
site_dir: build/manual
use_directory_urls: false
strict: true
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation: {omitted_files: warn, anchors: warn, unrecognized_links: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warnings: false}
            filters: ["!^_", "!^tree_", "!^pipeline$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_root_full_path: true
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - Simulate:
      - environments.md
      - suite.md
      - own-models.md
      - robots.md
      - mujoco.md
      - randomisation.md
      - wrappers.md
      - action-spaces.md
      - pixels.md
      - rendering.md
  - Train:
      - training.md
      - learners.md
      - networks.md
      - learning.md
      - multi-agent.md
  - Evaluate from logs:
      - logs.md
      - off-policy.md
      - fitted-models.md
  - Deploy:
      - serving.md
  - Reference:
      - commands.md
      - api/simulating.md
      - api/training.md
      - api/logs.md
      - api/serving.md
      - performance.md
      - estimator-benchmarks.md
      - architecture.md
      - CHANGELOG.md
