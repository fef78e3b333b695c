openapi: 3.1.0
info:
  title: Handoff
  version: "1"
  description: >-
    All that the console's pages show and do. Answers have the shapes of the commands' `--json`, and may gain keys.
    A POST answers at once with an action, which is followed at its `Location`.
servers: [{url: /api/v1}]
security: [{token: []}]

paths:
  /status:
    get:
      operationId: getStatus
      summary: Whether everything is keeping up, as read in the last few seconds
      responses:
        "200": {description: As `handoff status --json`., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: &error {$ref: "#/components/responses/Error"}
  /history:
    get:
      operationId: getHistory
      summary: The figures of the last 15 minutes, or since the console started
      responses:
        "200": {description: The oldest first., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Sample"}}}}}
        default: *error
  /cases:
    get:
      operationId: listCases
      summary: One page of the cases that match, the oldest first
      parameters:
        - &route {$ref: "#/components/parameters/route"}
        - &state {$ref: "#/components/parameters/state"}
        - &record {$ref: "#/components/parameters/record"}
        - &text {$ref: "#/components/parameters/error"}
        - &since {$ref: "#/components/parameters/since"}
        - &cause {$ref: "#/components/parameters/cause"}
        - {name: offset, in: query, schema: {type: integer, minimum: 0, default: 0}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
      responses:
        "200":
          description: As `handoff hospital list --json`.
          headers:
            X-Total-Count: {description: How many match., schema: {type: integer}}
            Link: {description: 'The next page, as `rel="next"`.', schema: {type: string}}
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Case"}}}}
        default: *error
  /cases.csv:
    get:
      operationId: exportCases
      summary: Every case that matches, for a spreadsheet
      parameters: &filters [*route, *state, *record, *text, *since, *cause]
      responses:
        "200": {description: One row for each case., content: {text/csv: {schema: {type: string}}}}
        default: *error
  /causes:
    get:
      operationId: listCauses
      summary: The cases that match, grouped by cause
      parameters: *filters
      responses:
        "200": {description: The largest first., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Cause"}}}}}
        default: *error
  /cases/retry:
    post:
      operationId: retryCases
      summary: Send the same events again
      parameters: [&key {$ref: "#/components/parameters/key"}]
      requestBody: &choice
        required: true
        content:
          application/json:
            schema:
              type: object
              description: Either `ids` or `all`.
              properties:
                ids: {type: array, items: &integer {type: integer}}
                all: &boolean {type: boolean}
                filter:
                  type: object
                  description: With `all`. As the query of `GET /cases`, but skipped cases are left out unless `state` names them.
                  properties: {route: &string {type: string}, state: *string, record: *string, error: *string, since: *string, cause: *string}
                dryRun: &dryRun {type: boolean, description: "Only prepare the action. `/actions/{id}/confirm` starts it."}
                reason: &reason {type: string, description: For the audit trail. A discard needs one.}
      responses: &acted
        "200": {$ref: "#/components/responses/Previewed"}
        "202": {$ref: "#/components/responses/Started"}
        default: *error
  /cases/refetch:
    post: {operationId: refetchCases, summary: Send the records' current state, parameters: [*key], requestBody: *choice, responses: *acted}
  /cases/collapse:
    post: {operationId: collapseCases, summary: Send current state in place of all that waits, parameters: [*key], requestBody: *choice, responses: *acted}
  /cases/skip:
    post: {operationId: skipCases, summary: Set the events aside, parameters: [*key], requestBody: *choice, responses: *acted}
  /cases/discard:
    post: {operationId: discardCases, summary: Delete the events, parameters: [*key], requestBody: *choice, responses: *acted}
  /cases/{id}:
    get:
      operationId: getCase
      summary: One case, with its event and what waits behind it
      parameters: [&case {name: id, in: path, required: true, schema: *integer}]
      responses:
        "200": {description: As `handoff hospital show --json`., content: {application/json: {schema: {$ref: "#/components/schemas/CaseDetail"}}}}
        default: *error
  /cases/{id}/advice:
    get:
      operationId: getAdvice
      summary: The record's name and link, what has probably gone wrong, and the cures
      parameters: [*case]
      responses:
        "200": {description: For people., content: {application/json: {schema: {$ref: "#/components/schemas/Advice"}}}}
        default: *error
  /cases/{id}/{verb}:
    post:
      operationId: actOnCase
      summary: Act on one case
      parameters:
        - *case
        - {name: verb, in: path, required: true, schema: {type: string, enum: [retry, refetch, collapse, skip, discard]}}
        - *key
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                version: &version {type: string, description: "The case's `version` when you read it. If it has changed, the answer is 409."}
                dryRun: *dryRun
                reason: *reason
      responses: *acted
  /cases/{id}/repair:
    post:
      operationId: repairCase
      summary: Send the event, edited. The plan has the changes and the request that would result
      parameters: [*case, *key]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                set: {type: object, description: New values by field. Null clears a field.}
                unset: {type: array, items: *string, description: Fields to leave out.}
                version: *version
                dryRun: *dryRun
                reason: *reason
      responses: *acted
  /events:
    get:
      operationId: searchEvents
      summary: A record's changes, and each route's outcome
      parameters:
        - {name: q, in: query, required: true, description: "A record id, an event key or a correlation id.", schema: *string}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 50}}
        - {name: allShards, in: query, schema: *boolean}
      responses:
        "200": {description: As `handoff events show --json`., content: {application/json: {schema: {$ref: "#/components/schemas/Events"}}}}
        "202":
          description: The search goes on. Ask again within 15 seconds.
          content:
            application/json:
              schema:
                type: object
                properties: {progress: {type: [object, "null"], properties: {searching: *string, fraction: &number {type: number}}}}
        default: *error
  /routes/{name}:
    get:
      operationId: getRoute
      summary: A route's figures and, for a mirror, its last verification
      parameters: [&name {name: name, in: path, required: true, schema: *string}]
      responses:
        "200":
          description: The route's part of the status.
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Route"}]
                properties: {mirror: {anyOf: [{$ref: "#/components/schemas/Mirror"}, &none {type: "null"}]}}
        default: *error
  /routes/{name}/pause:
    post:
      operationId: pauseRoute
      summary: Stop delivering. Events wait in the journal
      parameters: [*name, *key]
      requestBody: &plain {content: {application/json: {schema: {type: object, properties: {dryRun: *dryRun}}}}}
      responses: *acted
  /routes/{name}/resume:
    post:
      operationId: resumeRoute
      summary: Deliver again
      parameters: [*name, *key]
      requestBody: *plain
      responses: *acted
  /routes/{name}/replay:
    post:
      operationId: replayRoute
      summary: Send a route's events again
      parameters: [*name, *key]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: One of `since`, `seq` and `all`.
              properties:
                since: &past {type: string, description: "`2h`, `2026-03-01` or `2026-03-01T09:30:00Z`."}
                seq: *integer
                all: *boolean
                shards: {type: string, description: "Such as `0-7,12`."}
                dryRun: *dryRun
      responses: *acted
  /routes/{name}/verify:
    post:
      operationId: verifyRoute
      summary: Compare a mirror with the org. The action fails if they differ at its end
      parameters: [*name, *key]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                mode: {type: string, enum: [report, fix, fix-allowing-removals], default: report}
                dryRun: *dryRun
      responses: *acted
  /sources/{name}:
    get:
      operationId: getSource
      summary: A source's figures, position and reconciles
      parameters: [*name]
      responses:
        "200": {description: The source., content: {application/json: {schema: {$ref: "#/components/schemas/SourceDetail"}}}}
        default: *error
  /sources/{name}/reconciles:
    post:
      operationId: reconcileSource
      summary: Read records from Salesforce again
      parameters: [*name, *key]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: One of `since`, `all` and `ids`.
              properties:
                since: *past
                all: *boolean
                ids: &strings {type: array, items: *string}
                route: {type: string, description: The only route that gets the rows.}
                dryRun: *dryRun
      responses: *acted
  /sources/{name}/reconciles/{run}/cancel:
    post:
      operationId: cancelReconcile
      summary: Stop a reconcile
      parameters: [*name, {name: run, in: path, required: true, schema: *string}, *key]
      requestBody: {content: {application/json: {schema: {type: object, properties: {dryRun: *dryRun, reason: *reason}}}}}
      responses: *acted
  /actions:
    get:
      operationId: listActions
      summary: The actions that this console has started
      responses:
        "200": {description: The newest first., content: {application/json: {schema: {type: array, items: &action {$ref: "#/components/schemas/Action"}}}}}
        default: *error
  /actions/{id}:
    get:
      operationId: getAction
      summary: Follow an action
      parameters: [&actionId {name: id, in: path, required: true, schema: *string}]
      responses:
        "200": {description: The action as it stands., content: {application/json: {schema: *action}}}
        default: *error
  /actions/{id}/confirm:
    post:
      operationId: confirmAction
      summary: Start a previewed action, on just what the preview chose. Repeating this does nothing more
      parameters: [*actionId]
      requestBody: {content: {application/json: {schema: {type: object, properties: {reason: *reason}}}}}
      responses:
        "202": {$ref: "#/components/responses/Started"}
        default: *error
  /openapi.json:
    get:
      operationId: getOpenApi
      summary: This document
      responses:
        "200": {description: OpenAPI 3.1., content: {application/json: {schema: &object {type: object}}}}
        default: *error

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "`console.token`. With `console.viewer_token`, a POST gets 403."}
  parameters:
    route: {name: route, in: query, schema: *string}
    state: {name: state, in: query, description: "States, with commas. By default those that have failed or were skipped.", schema: *string}
    record: {name: record, in: query, description: A record id or a sequence key., schema: *string}
    error: {name: error, in: query, description: Text in the error or in the target's response., schema: *string}
    since: {name: since, in: query, description: Only cases that have failed since then., schema: *past}
    cause: {name: cause, in: query, description: "The id of a cause, or of one of its kinds of response.", schema: *string}
    key: {name: Idempotency-Key, in: header, description: Equal requests with the same key are one action., schema: *string}
  responses:
    Previewed: {description: "With `dryRun`. Nothing has been done.", content: {application/json: {schema: *action}}}
    Started:
      description: The action has been started.
      headers: {Location: {description: Where to follow it., schema: *string}}
      content: {application/json: {schema: *action}}
    Error:
      description: "400: bad input. 401: no valid token. 403: not allowed. 404: not found. 409: not as things stand. 503: NATS is away."
      content: {application/json: {schema: {type: object, required: [error], properties: {error: *string}}}}

  schemas:
    Action:
      type: object
      required: [id, type, title, state]
      properties:
        id: *string
        createdAt: &time {type: string, format: date-time}
        type: {type: string, enum: [retry, refetch, collapse, skip, discard, repair, pause, resume, replay, verify, reconcile, cancel-reconcile]}
        title: *string
        page: {type: string, description: The console's page of what it acts on.}
        effects: *strings
        warnings: *strings
        plan: {description: "What it would touch. For a replay or a reconcile, as the command's `--dry-run --json`."}
        state: {type: string, enum: [previewed, running, succeeded, failed]}
        who: &maybeString {type: [string, "null"]}
        progress: {type: [object, "null"], properties: {done: *integer, total: &maybeInteger {type: [integer, "null"]}, note: *string}}
        message: {type: string, description: "Once it has ended, what came of it."}
        result: {description: "Once it has ended, as the command's `--json`."}
    Status:
      type: object
      required: [name, at, problems, sources, routes]
      properties:
        name: *string
        at: *time
        configHash: *string
        org: *maybeString
        usage:
          type: object
          properties:
            at: &maybeTime {type: [string, "null"], format: date-time}
            apiCalls: &allowance {type: [object, "null"], properties: {used: *integer, allowed: *integer}}
            deliveries: *allowance
        problems: &findings {type: array, items: {$ref: "#/components/schemas/Finding"}}
        suggestions: *findings
        sources: {type: array, items: {$ref: "#/components/schemas/Source"}}
        routes: {type: array, items: {$ref: "#/components/schemas/Route"}}
        mirrors: {type: array, items: {$ref: "#/components/schemas/Mirror"}}
        rateSeconds: *number
        members: {type: array, description: The running edges and workers., items: *object}
        unownedShards: &integers {type: array, items: *integer}
        stores: {type: array, items: {type: object, properties: {name: *string, bytes: *integer, maxBytes: *integer, fill: *number}}}
    Finding:
      type: object
      required: [kind, what, advice]
      properties: {kind: *string, what: *string, advice: *string, command: *maybeString, route: *string, source: *string}
    Source:
      type: object
      required: [name, state]
      properties:
        name: *string
        state: {type: string, enum: [capturing, silent, failing, no edge, not started, stopped]}
        ingestionLagSeconds: &maybeNumber {type: [number, "null"]}
        checkpointAgeSeconds: *maybeNumber
        eventsPerSecond: *number
        reconciles: &runs {type: array, items: {$ref: "#/components/schemas/Reconcile"}}
    SourceDetail:
      allOf: [{$ref: "#/components/schemas/Source"}]
      properties:
        origin: *string
        canReconcile: *boolean
        position:
          type: [object, "null"]
          properties: {since: *time, heard: *maybeTime, newest: *maybeTime, replayId: *maybeString, objects: *strings}
        unfinishedReconciles: *runs
        finishedReconciles: *runs
    Reconcile:
      type: object
      required: [id, reason, tally]
      properties:
        id: *string
        reason: *string
        tally: {type: object, properties: {refreshed: *integer, deleted: *integer, unreadable: *integer}}
        canCancel: *boolean
        leavesGap: {type: boolean, description: Cancelling it is recorded as a loss.}
    Route:
      type: object
      required: [name, state, backlog]
      properties:
        name: *string
        state: {type: string, enum: [delivering, paused, breaker open, no worker, not in file, not started, stopped]}
        processingLagSeconds: *number
        backlog: *integer
        backlogByShard: *integers
        eventsPerSecond: *number
        cases: {type: object, description: By state., additionalProperties: *integer}
        parkedEvents: *integer
        breaker: {type: [string, "null"], description: Why the breaker is open.}
        latency: &latency {type: [object, "null"], properties: {medianSeconds: *number, p95Seconds: *number}}
    Mirror:
      type: object
      properties:
        route: *string
        lastVerification: {type: [object, "null"], description: As `handoff verify --json`.}
        verifying: {type: [object, "null"]}
        refills: {type: array, items: *object}
    Sample:
      type: object
      properties:
        at: *time
        sources: {type: object, additionalProperties: {type: object, properties: {eventsPerSecond: *number, ingestionLagSeconds: *maybeNumber}}}
        routes:
          type: object
          additionalProperties:
            type: object
            properties: {eventsPerSecond: *number, processingLagSeconds: *number, backlog: *integer, latency: *latency}
    CaseSummary:
      type: object
      required: [id, route, state, error, version]
      properties:
        id: *integer
        route: *string
        shard: *integer
        state: {type: string, enum: [RETRYABLE_ERROR, PERMANENT_ERROR, MANUAL_REVIEW, PENDING, SKIPPED, RESOLVED, DISCARDED]}
        stage: *string
        entity: *string
        recordId: *maybeString
        sequenceKey: *string
        changeType: &changeType {type: string, enum: [CREATE, UPDATE, DELETE, UNDELETE, REFRESH, EVENT]}
        error: *string
        response: *maybeString
        attempts: *integer
        firstFailure: *time
        lastFailure: *time
        version: {type: string, description: "Changes when the state or the cause does, and when anybody acts on the case."}
    Case:
      allOf: [{$ref: "#/components/schemas/CaseSummary"}]
      required: [eventKey, history, parkedBehind]
      properties:
        target: *string
        eventKey: *string
        journalSequence: *integer
        source: *string
        topic: *string
        replayId: *maybeString
        correlationId: *string
        class: *maybeString
        failedRequest: {type: [object, "null"], properties: {method: *string, url: *string, body: *maybeString}}
        needsReview: {type: boolean, description: The target may have acted on the event.}
        nextAttempt: *maybeTime
        request: {type: [object, "null"], description: An operator's request that is not done yet.}
        history:
          type: array
          description: The audit trail.
          items: {type: object, properties: {at: *time, who: *string, what: *string, why: *maybeString, changed: *strings}}
        parkedBehind: *integer
    CaseDetail:
      allOf: [{$ref: "#/components/schemas/Case"}]
      properties:
        event: {anyOf: [&envelope {$ref: "#/components/schemas/Envelope"}, *none]}
        repaired: {type: array, items: {type: object, properties: {name: *string, before: {}, after: {}}}}
        waiting: {type: array, items: *envelope}
    Envelope:
      type: object
      properties:
        eventKey: *string
        source: *string
        entity: *string
        recordId: *maybeString
        changeType: *changeType
        commitTimestamp: *time
        correlationId: *string
        fields: *object
        changed: *strings
    Cause:
      type: object
      required: [id, example, cases]
      properties:
        id: *string
        example: &summary {$ref: "#/components/schemas/CaseSummary"}
        cases: *integer
        parkedBehind: *integer
        oldest: *time
        responses: {type: array, items: {type: object, properties: {id: *string, example: *summary, cases: *integer}}}
    Advice:
      type: object
      required: [diagnosis, cures]
      properties:
        recordName: *maybeString
        recordUrl: *maybeString
        diagnosis: *string
        cures: {type: array, description: The likeliest first., items: {type: object, properties: {action: *string, title: *string, effect: *string}}}
    Events:
      type: object
      required: [events]
      properties:
        hasMore: *boolean
        keptSince: *maybeTime
        archiveError: *maybeString
        events:
          type: array
          description: The oldest first.
          items:
            type: object
            properties:
              sequence: *integer
              eventKey: *string
              correlationId: *string
              source: *string
              entity: *string
              recordId: *maybeString
              changeType: *changeType
              commitTimestamp: *maybeTime
              changed: *strings
              reason: *maybeString
              keptIn: *string
              routes: {type: array, items: {type: object, properties: {route: *string, status: *string, case: *maybeInteger, note: *maybeString}}}
