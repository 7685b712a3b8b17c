# Prometheus alert rules for tfsync. They assume a scrape job named "tfsync".
groups:
  - name: tfsync
    rules:
      - alert: TfsyncDown
        expr: up{job="tfsync"} == 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: tfsync on {{ $labels.instance }} does not answer, so no change is applied

      - alert: TfsyncCatalogStale
        expr: tfsync_catalog_stale_seconds > 120
        labels:
          severity: page
        annotations:
          summary: tfsync cannot read the catalog {{ $labels.catalog }}, and keeps its last answers

      - alert: TfsyncInstancesRetained
        expr: tfsync_task_retained > 0
        for: 1m
        labels:
          severity: page
        annotations:
          summary: "{{ $labels.task }} keeps instances that are failing or gone; see `tfsync task status`"

      - alert: TfsyncPlanRejected
        expr: tfsync_task_rejected == 1 and tfsync_task_enabled == 1
        for: 1h
        labels:
          severity: ticket
        annotations:
          summary: "{{ $labels.task }} differs from its catalog, since its last plan was rejected"

      - alert: TfsyncEntrySkipped
        expr: tfsync_task_skipped > 0 and tfsync_task_enabled == 1
        for: 5m
        labels:
          severity: ticket
        annotations:
          summary: The task {{ $labels.task }} cannot use some entries of its catalog; its status lists them

      - alert: TfsyncTaskFailing
        expr: tfsync_task_failing == 1 and tfsync_task_enabled == 1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: The task {{ $labels.task }} has failed every try for five minutes
          description: Run `tfsync task logs {{ $labels.task }}` to see why.

      - alert: TfsyncTaskHeld
        expr: tfsync_task_held == 1
        for: 1m
        labels:
          severity: page
        annotations:
          summary: A plan of the task {{ $labels.task }} waits for a person
          description: Run `tfsync task approve {{ $labels.task }}` to review it.

      - alert: TfsyncMachineSetStuck
        expr: tfsync_machine_set_held + tfsync_machine_set_stale + tfsync_machine_set_failing > 0
        for: 5m
        labels:
          severity: page
        annotations:
          summary: The machine set {{ $labels.set }} is held, cannot see its catalog or cannot reconcile
          description: Run `tfsync machine list -set={{ $labels.set }}` to see which.

      - alert: TfsyncMachineFailing
        expr: tfsync_machines_failed > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Machines of the set {{ $labels.set }} cannot be made or destroyed, or report an error

      - alert: TfsyncDrift
        expr: tfsync_task_drifted == 1
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Something other than tfsync has changed the resources of {{ $labels.task }}

      - alert: TfsyncOrphanedTasks
        expr: tfsync_orphaned_tasks > 0
        for: 1d
        labels:
          severity: ticket
        annotations:
          summary: Removed tasks still have resources, which no longer follow the catalog

      - alert: TfsyncSlowToApply
        expr: >-
          histogram_quantile(0.9,
            sum by (task, le) (rate(tfsync_change_to_applied_seconds_bucket[30m]))) > 120
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: Changes take over two minutes to reach the infrastructure of {{ $labels.task }}

      - alert: TfsyncQueueNeverEmpties
        expr: min_over_time(tfsync_queue_depth[30m]) > 0
        for: 30m
        labels:
          severity: ticket
        annotations:
          summary: Tasks are always waiting; look at their dependencies, or raise max_parallel_tasks
