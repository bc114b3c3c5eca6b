# Sends one invoice a day through the gate, and monitors the journal. See "Kubernetes" in docs/gate.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: daily-invoice
spec:
  schedule: "0 6 * * *"
  timeZone: Etc/UTC
  # Each day has its own id. With Forbid, a Job that is still retrying would delay or skip the next one.
  concurrencyPolicy: Allow
  jobTemplate:
    spec:
      # The retries must outlast --timeout + --absent-after + 5 minutes, which is 17 minutes. The delay
      # between pods doubles from 10 seconds up to 6 minutes, so 15 retries span about an hour.
      backoffLimit: 15
      podFailurePolicy:
        rules:
          # An eviction does not count as a retry.
          - action: Ignore
            onPodConditions:
              - type: DisruptionTarget
                status: "True"
          # The command line conflicts with the journal, so no retry can succeed.
          - action: FailJob
            onExitCodes:
              containerName: gate
              operator: In
              values: [12]
      template:
        spec:
          restartPolicy: Never
          # After TERM, the gate may need 25 seconds for the command's descendants, 3 for their output,
          # and 30 for the journal. Add the time that the command itself needs to exit.
          terminationGracePeriodSeconds: 60
          containers:
            - name: gate
              image: registry.example.com/billing:1.0
              workingDir: /app
              # The gate is PID 1, so it receives TERM. A shell in front of it would not forward TERM.
              command:
                - idempotency-gate
                - --id=$(JOB_NAME):send
                - '--succeeded-json={"status": "sent"}'
                - --timeout=2m
                - --find=./look-up
                - --absent-after=10m
                - $(JOURNAL)
                - ./send-invoice
                - $(JOB_NAME)
              env:
                # All pods of one scheduled run have the same Job name, whenever they start.
                - name: JOB_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.labels['batch.kubernetes.io/job-name']
                - name: JOURNAL
                  valueFrom:
                    secretKeyRef: { name: journal, key: url }
                - name: PGPASSWORD
                  valueFrom:
                    secretKeyRef: { name: journal, key: password }
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: invoice-monitor
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 240
  jobTemplate:
    spec:
      # A failed Job is the alert, so the monitor is not retried.
      backoffLimit: 0
      activeDeadlineSeconds: 120
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: monitor
              image: registry.example.com/billing:1.0
              # After a kill, the first retry that can release the attempt comes within 23 minutes.
              command:
                - idempotency-check
                - list
                - $(JOURNAL)
                - --unfinished
                - --older-than=30m
              env:
                - name: JOURNAL
                  valueFrom:
                    secretKeyRef: { name: journal, key: url }
                - name: PGPASSWORD
                  valueFrom:
                    secretKeyRef: { name: journal, key: password }
