# kubectl create configmap bigmix-jobs --from-file=configs/
# kubectl create secret generic bigmix-s3 --from-env-file=aws.env
# kubectl apply -f pipelines/cronjob.yaml
apiVersion: batch/v1
kind: CronJob
metadata:
  name: bigmix-daily-append
spec:
  schedule: "15 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 4
      podFailurePolicy:
        rules:
          # An eviction is not the job's fault, and the next pod resumes.
          - action: Ignore
            onPodConditions:
              - {type: DisruptionTarget, status: "True"}
          # A defect, bad input or a rejected batch would only happen again.
          - action: FailJob
            onExitCodes: {containerName: bigmix, operator: In, values: [1, 2, 3]}
          # Already running, a transient fault or SIGTERM: try again, up to backoffLimit.
          - action: Count
            onExitCodes: {containerName: bigmix, operator: In, values: [4, 75, 143]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: bigmix
              image: bigmix:local # Replace with the name that you pushed.
              command: [bigmix, run, /etc/bigmix/daily-append.yaml]
              env:
                - {name: DATA, value: "s3://my-bucket/sensors"}
                - {name: DASK_NUM_WORKERS, value: "2"} # Threads, as many as the CPUs requested.
              envFrom:
                - secretRef: {name: bigmix-s3}
              resources:
                requests: {cpu: "2", memory: 4Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: jobs, mountPath: /etc/bigmix, readOnly: true}
          volumes:
            - name: jobs
              configMap: {name: bigmix-jobs}
