group: workers
