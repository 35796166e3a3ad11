# For `prefect deploy --all`, which does what `finetide deploy` does. Start `finetide worker cpu`
# and `finetide worker gpu` first: they create the pools. For your own data, change the name
# wherever it stands, and give `config` absolute paths or URLs.
name: finetide
pull: [] # workers import the installed package

deployments:
  - name: mrpc
    entrypoint: finetide.flows.deployed.retrain
    work_pool:
      name: cpu
      job_variables: { env: { PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30" } }
    tags: [finetide]
    parameters:
      config:
        name: mrpc
        data: { source: mrpc }
        retrain: { schedule: "0 3 * * *" }
    concurrency_limit: { limit: 1, collision_strategy: ENQUEUE }
    schedules:
      - { slug: finetide, cron: "0 3 * * *", timezone: UTC }
    triggers:
      - name: "mrpc: retrain when data changes"
        expect: [finetide.data.changed]
        match: { prefect.resource.id: mrpc }
        within: 10
        schedule_after: 10
      - name: "mrpc: run again after a crash"
        expect: [prefect.flow-run.Crashed]
        match_related:
          - { prefect.resource.role: flow, prefect.resource.name: finetide-retrain }
          - { prefect.resource.role: deployment, prefect.resource.name: mrpc }
        parameters: { config: "{{ flow_run.parameters.config }}" }

  - name: gpu
    entrypoint: finetide.flows.deployed.train
    work_pool:
      name: gpu
      job_variables: { env: { PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30" } }
    tags: [finetide]
