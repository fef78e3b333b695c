<?xml version="1.0" encoding="UTF-8"?>
<routes xmlns="http://camel.apache.org/schema/xml-io">
  <route id="capture" autoStartup="false">
    <from uri="salesforce:pubSubSubscribe:/data/AccountChangeEvent"/>
    <!-- By default Camel logs a failed publish and moves past the event. -->
    <onException>
      <exception>java.lang.Exception</exception>
      <redeliveryPolicy maximumRedeliveries="-1" retryAttemptedLogLevel="WARN"/>
    </onException>
    <convertBodyTo type="String"/>
    <!-- jetstreamAsync gains nothing: either way, the producer waits for each acknowledgement. -->
    <to uri="nats:camel.events?jetstreamEnabled=true&amp;jetstreamName=CAMEL&amp;jetstreamAsync=false"/>
  </route>

  <!-- gRPC without TLS has no option, only a setter on the consumer, which must be called before it starts. -->
  <route id="start">
    <from uri="timer:start?delay=0&amp;repeatCount=1"/>
    <script>
      <simple>${camelContext.getRoute('capture').getConsumer().setUsePlainTextConnection(true)}</simple>
    </script>
    <script>
      <simple>${camelContext.getRouteController().startRoute('capture')}</simple>
    </script>
  </route>
</routes>
