# Alertmanager for retry-exporter's alerts: one storm is one page.
# Put your own pager and ticket queue in the two receivers, or merge the routes
# and inhibit_rules into the config that you have. docs/alerts.md explains them.

route:
  receiver: retry-ticket
  # namespace keeps staging apart from production. Add any label that does so for you.
  group_by: [namespace, origin]
  # Time for a page to overtake the warnings that come with it.
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 4h
  routes:
    - matchers: ['alertname=~"Retry.+"', 'severity="critical"']
      receiver: retry-page
      # escalated_from makes an outage that follows a failover a page of its own.
      group_by: [namespace, origin, escalated_from]
      group_wait: 3s
      # A storm that starts just after an earlier page has resolved waits this long.
      group_interval: 10s
      repeat_interval: 1h
    - matchers: ['alertname=~"Retry.+"', 'severity="info"']
      receiver: retry-none
    - matchers: ['alertname=~"RetryExporter.+"']
      receiver: retry-ticket
      group_by: [namespace, alertname]

# An alert mutes only alerts of its own origin, and only while it fires.
inhibit_rules:
  # A storm in many PoPs stands for the storm in each.
  - source_matchers: ['alertname="RetryStormManyPoPs"']
    target_matchers: ['alertname=~"RetryStorm|RetryOriginFailing"', 'escalated_from=""']
    equal: [namespace, origin]

  # A storm explains its origin's failures. If they outlast it, they page.
  - source_matchers: ['alertname="RetryStorm"', 'severity="critical"']
    target_matchers: ['alertname="RetryOriginFailing"', 'escalated_from=""']
    equal: [namespace, origin]

  # RetryStorm's warning names a failing host too.
  - source_matchers: ['alertname="RetryStorm"']
    target_matchers: ['alertname="RetryOriginHostFailing"']
    equal: [namespace, origin]

  # An origin's warnings wait while it pages.
  - source_matchers: ['alertname=~"Retry.+"', 'severity="critical"', 'origin!=""']
    target_matchers: ['alertname=~"Retry.+"', 'severity="warning"']
    equal: [namespace, origin]

receivers:
  - name: retry-page
    webhook_configs:
      - url: http://localhost:5001/page
  - name: retry-ticket
    webhook_configs:
      - url: http://localhost:5001/ticket
  - name: retry-none
